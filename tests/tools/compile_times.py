"""`python -m tests.tools.compile_times`: how long the adapter takes to compile the longest shaders.

It plans many calls, and compiles the few shaders of each template that are longest once their
functions are inlined. It fails if one takes more than `--limit` seconds.
"""

import argparse
import functools
import itertools
import os
import random
import re
import sys
import time

import torch

import poolgpu
from poolgpu._engines.webgpu.device import get_device
from poolgpu.shaders._render import render
from tests.oracle import Call, Given, Mask, operands
from tests.shaders.forced import KNOBS, draw, train
from tests.watch import watching

_FUNCTION = re.compile(r"^fn (\w+)\(.*?\{(?:\}|(.*?)^\})$", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r"\b(\w+)\(| [-+*/%&|^<>=!]+ ")
_ACCESS = 20
"""A load or a store is as much code as so many operations."""


def inlined_length(source):
    """The operations in a shader, with those of a function counted at each of its calls."""
    bodies = dict(_FUNCTION.findall(re.sub("//.*", "", source)))

    @functools.cache
    def length(name):
        if name not in bodies:
            return 1
        calls = _OPERATION.findall(bodies[name])
        return sum(map(length, calls)) + _ACCESS * bodies[name].count("_data[")

    return length("main")


def heavy_calls():
    """The largest windows that are unrolled, with the options that make most code for a cell."""
    plane, volume = (2, 4, 64, 64), (1, 2, 32, 32, 32)
    masked = {"mask": Mask(plane[2:]), "padding_mode": "reflect"}
    ring = {"footprint": Given((7, 7), tuple(int(at % 2 == 0) for at in range(49)))}
    functions = {
        "max_pool": {},
        "median_pool": {},
        "quantile_pool": {"q": 0.3},
        "mode_pool": {},
        "std_pool": {},
        "soft_pool": {},
        "lp_pool": {"norm_type": 2.5},
    }
    windows = [(plane, {"kernel_size": (k, k)}) for k in (3, 4, 5, 6, 7, 15, 61)]
    windows += [(plane, ring), (volume, {"kernel_size": (3, 3, 3)})]
    windows += [((2, 4, 4096), {"kernel_size": (k,)}) for k in (15, 49, 255)]
    for (function, own), (shape, window) in itertools.product(functions.items(), windows):
        arguments = {**own, **window, "stride": 1, "padding": "same"}
        yield Call(function, shape, arguments)
        yield Call(function, shape, arguments, "float64")
        if shape == plane:
            yield Call(function, shape, arguments | masked, "float16")
            yield Call(function, shape, arguments, "bfloat16", "channels_last")


def planned(seed, calls):
    """Each shader of the heavy calls and of random ones, with one of its passes and its call."""
    rng, found = random.Random(seed), {}
    drawn = [draw(rng, variant).call for variant in KNOBS for _ in range(calls)]
    limits = get_device().limits
    for call in (*heavy_calls(), *drawn):
        if call.dtype != "float64" or (limits.f64 and limits.int64):
            x, arguments = operands(call)
            with watching(dry=True) as runs:
                train(call.target(), x, arguments)
            found |= {step.shader: (step, call) for step in runs.passes}
    return found


def seconds_to_compile(step):
    """Some drivers compile at the first dispatch, so that is timed too, on one workgroup."""
    source = render(step.shader)

    def work(job):
        buffers = [job.scratch(256) for _ in step.buffers]
        job.dispatch(source, buffers, bytes(len(step.uniforms)), (1, 1, 1), work=0)

    start = time.perf_counter()
    get_device().run(work)
    return time.perf_counter() - start


def main(argv=None):
    parser = argparse.ArgumentParser(
        "python -m tests.tools.compile_times", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--calls", type=int, default=20, help="random calls for each variant")
    parser.add_argument("--longest", type=int, default=3, help="shaders to time for each template")
    parser.add_argument("--limit", type=float, default=2.0, metavar="SECONDS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)

    print(poolgpu.adapter_info())
    with poolgpu.backend("webgpu"):
        found = planned(options.seed, options.calls)
    lengths = {shader: inlined_length(render(shader)) for shader in found}
    ranked = sorted(found, key=lambda shader: (shader.template, -lengths[shader]))
    worst = 0.0
    for template, shaders in itertools.groupby(ranked, lambda shader: shader.template):
        for shader in itertools.islice(shaders, options.longest):
            step, call = found[shader]
            seconds = seconds_to_compile(step)
            worst = max(worst, seconds)
            print(
                f"{template:36}{lengths[shader]:7} operations{seconds:6.2f} s  {call}", flush=True
            )
    print(f"Of {len(found)} shaders, the slowest that was timed took {worst:.2f} s.")
    return 1 if worst > options.limit else 0


if __name__ == "__main__":
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"
    torch.set_num_threads(1)
    sys.exit(main())
