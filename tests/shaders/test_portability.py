"""The shaders keep the rules that other compilers need. `scripts/check-driver` runs on some."""

import math
import re

import pytest

from poolgpu.shaders._render import expand, render
from tests.oracle import Call
from tests.shaders.forced import ONCE_WRONG, Forced
from tests.shaders.support import baked


def sources(forced, text=render):
    return [re.sub("//.*", "", text(step.shader)) for step in forced.planned().passes]


def functions(source):
    """The body of each, by name."""
    return dict(re.findall(r"^fn (\w+)\(.*?\{$(.*?)^\}$", source, re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("forced", ONCE_WRONG, ids=lambda forced: forced.variant)
def test_no_shader_has_an_array_alias_a_branch_for_each_cell_or_a_bare_loop(forced):
    for source in sources(forced):
        assert not re.search(r"alias \w+ = array|&&|\|\||\bloop \{", source)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_fast_math_cannot_see_where_nan_and_infinity_are_tested_or_made(dtype):
    call = Call("lp_pool1d", (1, 1, 8), {"norm_type": 2.5, "kernel_size": 2}, dtype)
    for source in sources(Forced("window-nd", "hardware", call), expand):
        bodies = functions(source)
        assert "u.zero" in bodies["bits_of"] and "u.zero" in bodies["real_from"]
        testing = [n for n, body in bodies.items() if re.search("0x7f800000|infinity_bits", body)]
        assert {"is_nan", "infinity", "to_float16"} <= set(testing)
        for name in (*testing, "size_bits"):
            assert not re.search(r"bitcast<\w+>\((value|size|infinity_bits)\b", bodies[name]), name


def test_fast_math_cannot_regroup_a_long_sum_into_one_chain():
    call = Call("global_avg_pool", (1, 1, 4000), {})
    forward = sources(Forced("reduction", "hardware", call))[0]
    totals = re.findall(r"let total = (.*)", forward)
    assert totals and all(total.startswith("at_tap(pinned(") for total in totals)
    assert functions(forward)["pinned"].strip() == "return rounded(state);"


@pytest.mark.parametrize("adapter", ["hardware", "no int64"])
def test_tiles_of_powers_are_small_without_cheap_f64(adapter):
    """Powers are then made of wide floats, and Direct3D's FXC takes minutes over 144 of those."""
    arguments = {"norm_type": 3, "kernel_size": 3}
    call = Call("lp_pool3d", (2, 13, 12, 6, 24), arguments, layout="channels_last")
    _, backward = Forced("channels-last", adapter, call).planned()[-1]
    (step,) = backward.passes
    assert math.prod(len(pattern.taps) for pattern in baked(step)["patterns"]) <= 64
