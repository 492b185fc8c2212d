"""`python -m tests.tools.sweep`: every variant, forced, against the oracle, forward and backward.

Each variant gets calls that between them have every reducer, dtype and option that it takes.
`scripts/check-driver` runs this on other drivers. A failure prints a line that reproduces it after
`from tests.tools.sweep import *`, and the run goes on.
"""

import argparse
import itertools
import random
import sys
import time
from math import inf, nan  # noqa: F401
from pathlib import Path

import torch

import poolgpu
from poolgpu._engines.webgpu.device import get_device
from poolgpu.shaders._render import render
from tests.oracle import Call, Exponent, Given, Indices, Mask, Samples  # noqa: F401
from tests.oracle.generate import REGIONS, Knobs, random_call
from tests.shaders.forced import ADAPTERS, ONCE_WRONG, VARIANT_NAMES, Forced, brief, thorough

_SEEDS = 4
"""A call's further runs, on other kinds of values, cost little beside its compile."""


def _over_bags(short, seed):
    """Boxes and segments, which have only this variant, with each reducer in turn."""
    rng, adapters = random.Random(seed), itertools.cycle(ADAPTERS)
    dtypes = ["float32"] if short else ["float32", "float16", "bfloat16", "float64", "int64"]
    for family, dtype in itertools.product([*REGIONS, *["segment"] * 3], dtypes):
        if family == "segment" or dtype != "int64":
            adapter, limits = next(adapters), get_device().limits
            limits = limits._replace(**ADAPTERS[adapter])
            if dtype != "float64" or (limits.f64 and limits.int64):
                knobs = Knobs(families=(family,), dtypes=(dtype,))
                yield Forced("bags", adapter, random_call(rng, knobs))


def sweep(variant, short, seed, shaders):
    """Print the variant's failures, add to `shaders`, and return its calls and failures."""
    if variant == "bags":
        calls = list(_over_bags(short, seed))
    else:
        calls = (brief if short else thorough)(variant, seed)
    calls += [forced for forced in ONCE_WRONG if forced.variant == variant]
    failures = 0 if calls else 1
    for forced in calls:
        try:
            for at in range(_SEEDS):
                shaders.update(step.shader for step in forced.check(seed * _SEEDS + at).passes)
        except Exception as error:
            failures += 1
            print(f"FAILED {type(error).__name__}: {error}", *error.__notes__, sep="\n    ")
    return len(calls), failures


def main(argv=None):
    parser = argparse.ArgumentParser(
        "python -m tests.tools.sweep", description=__doc__.splitlines()[0]
    )
    parser.add_argument(
        "--variants", nargs="+", choices=VARIANT_NAMES, default=VARIANT_NAMES, metavar="NAME"
    )
    parser.add_argument("--short", action="store_true", help="cover only each kind of reducer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shaders", type=Path, metavar="FOLDER", help="save the WGSL here")
    options = parser.parse_args(argv)

    print(poolgpu.adapter_info())
    get_device().poison = True
    calls, failures, shaders = 0, 0, set()
    for variant in options.variants:
        start = time.monotonic()
        with poolgpu.backend("webgpu"):
            made, failed = sweep(variant, options.short, options.seed, shaders)
        calls, failures = calls + made, failures + failed
        seconds = time.monotonic() - start
        print(f"{variant:14}{made:4} calls, {failed} failed, {seconds:.0f} s", flush=True)
    if options.shaders:
        for number, shader in enumerate(shaders):
            (options.shaders / f"{number}-{Path(shader.template).name}").write_text(render(shader))
    print(f"{calls} calls on {len(shaders)} shaders, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
