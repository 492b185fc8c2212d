"""Runs calls with one variant forced."""

import random
import struct

from poolgpu.shaders._render import AXIS_FIELDS
from tests.oracle import Knobs, check, reshaped
from tests.watch import FULL, forcing, limited, watching

ADAPTERS = {
    "software": {"software": True},
    "hardware": {"software": False},
    "no int64": {"software": True, "int64": False},
}


def preferring(variant):
    """Stages that `variant` cannot take go to the general shader, which other tests compile too."""
    by_axis = ("separable",) if variant in ("scan", "reduction", "broadcast") else ()
    return forcing(variant, *by_axis, "window-nd")


def check_forced(variant, call, adapter="software", *, gradient=True, shapes=3):
    """Checks `call`, and the same window on other shapes. Gives the first call's runs."""
    rng, layouts = random.Random(0), Knobs(layouts=(call.layout,), work=10**6)
    with limited(**ADAPTERS[adapter]), preferring(variant):
        with watching() as runs:
            check(call, gradient=gradient)
        assert variant in runs.variants
        for seed in range(1, shapes if FULL else min(shapes, 2)):
            check(call, seed, gradient=gradient)
            check(reshaped(call, rng, layouts), seed, gradient=gradient)
    return runs


def baked(step):
    """The variables of a pass's template."""
    return dict(step.shader.parameters)


def uniforms(step):
    """A pass's uniforms after its axes, by name."""
    axes = len(baked(step)["kinds"]) * (2 if any(baked(step)["divisor_axes"]) else 1)
    values = struct.unpack(f"<{len(step.uniforms) // 4}I", step.uniforms)
    return dict(zip(baked(step)["fields"], values[axes * len(AXIS_FIELDS) :], strict=False))
