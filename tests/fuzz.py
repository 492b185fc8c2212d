"""`python -m tests.fuzz --calls N --seed S`: random calls, valid and not, against the oracle.

A call is one use of a public function on newly drawn values, with all of its results compared, or
with its refusal checked. The backward pass that follows some calls is compared too, but is not
counted as another call.

One function, window and dtype serve `--reuse` calls in a row, over changing shapes, layouts and
values, so that compiling takes little of the time. Each failure prints a line that reproduces it
after `from tests.oracle import *` and `from math import inf`, and the run goes on.
"""

import argparse
import os
import random
import re
import sys
import time
from collections import Counter
from dataclasses import replace

import torch

import poolgpu
from poolgpu._device import get_device
from tests.oracle import FLOATS, INTEGERS, Knobs, check, random_call, reshaped, spoiled

_DTYPES = ("float32",) * 12 + FLOATS * 4 + INTEGERS
_USUAL = Knobs(dtypes=_DTYPES, size=(1, 10), channels=(1, 4), kernel=(1, 4), work=4000)
_SLIDING = replace(_USUAL, families=("avg", "max", "lp", "min", "sum", "median"))
# Small calls all run on the general shader, so these are large enough to get the tuned ones.
_TUNED = replace(_USUAL, ranks=(2,), channels=(1, 9), size=(8, 70), least_work=17_000, work=40_000)
_TUNED_SLIDING = replace(_TUNED, families=(*_SLIDING.families, "avg", "max"), option_percent=12)
MIX = (
    (34, _USUAL),
    (26, _SLIDING),
    (4, replace(_USUAL, ranks=(4, 5, 6), size=(1, 4), kernel=(1, 2))),
    (1, replace(_USUAL, batch=(0, 0))),
    (7, _TUNED),
    (12, replace(_TUNED_SLIDING, kernel=(2, 5), stride=(1, 2), square_percent=70)),
    (6, replace(_TUNED_SLIDING, size=(4, 30), kernel=(5, 17), stride=(1, 2), work=60_000)),
    (4, replace(_TUNED_SLIDING, ranks=(1,), size=(100, 4000), kernel=(2, 6))),
    (3, replace(_TUNED_SLIDING, ranks=(1,), size=(30, 700), kernel=(7, 130), work=60_000)),
    (3, replace(_TUNED_SLIDING, ranks=(3,), size=(3, 20), stride=(1, 2))),
)
"""The kinds of call, each with its share."""

_CALLS_PER_SHAPE = 8
_INVALID_SHARE = 0.05
_BACKWARD_SHARE = 0.5


def stream(seed, reuse):
    """Endless (call, seed, whether to run backward)."""
    rng = random.Random(seed)
    shares, kinds = zip(*MIX, strict=True)
    while True:
        (knobs,) = rng.choices(kinds, shares)
        first = random_call(rng, knobs)
        for step in range(reuse):
            if step % _CALLS_PER_SHAPE == 0:
                call = reshaped(first, rng, knobs)
            drawn = spoiled(call, rng) if rng.random() < _INVALID_SHARE else call
            yield drawn, rng.getrandbits(32), rng.random() < _BACKWARD_SHARE


def run(calls, seed, reuse, backend, seconds=float("inf")):
    """Make the calls, printing progress and failures. Returns counts by outcome."""
    has_f64 = True
    if backend == "webgpu":
        get_device().poison = True
        has_f64 = get_device().limits.f64
    counts, functions, seen = Counter(), set(), Counter()
    start = reported = time.monotonic()
    with poolgpu.backend(backend):
        for call, call_seed, backward in stream(seed, reuse):
            now = time.monotonic()
            if counts.total() >= calls or now - start > seconds:
                break
            if now - reported > 10:
                reported = now
                print(_summary(counts, now - start), flush=True)
            functions.add(call.function)
            try:
                counts[_one(call, call_seed, backward, has_f64)] += 1
            except Exception as error:
                counts["failed"] += 1
                seen[call.function, call.dtype, call.flaw, str(error).partition(":")[0]] += 1
                notes = getattr(error, "__notes__", [])
                print(f"FAILED {type(error).__name__}: {error}", *notes, sep="\n    ", flush=True)
    print(f"{_summary(counts, time.monotonic() - start)}; {len(functions)} functions")
    for (function, dtype, _, what), count in seen.most_common():
        print(f"{count:8,} failed in {function} on {dtype}: {what[:60]}")
    return counts


def _one(call, seed, backward, has_f64):
    lacks_f64 = call.dtype == "float64" and not has_f64
    try:
        check(call, seed, gradient=backward)
    except poolgpu.DeviceError as error:
        if lacks_f64 and re.search("f64|float64", str(error)):
            return "refused for want of f64"
        raise
    # Unpooling only moves bits and an empty batch has none, so these two need no f64.
    if lacks_f64 and not call.flaw and "unpool" not in call.function and all(call.shape):
        raise AssertionError(f"float64 ran on an adapter without it: {call!r}")
    if call.flaw:
        return "refused as invalid"
    return "right with backward" if backward and call.dtype in FLOATS else "right"


def _summary(counts, seconds):
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(counts.items()))
    each = 1000 * seconds / max(counts.total(), 1)
    return f"{counts.total():,} calls in {seconds:.0f} s ({each:.2f} ms each): {outcomes}"


def main(argv=None):
    parser = argparse.ArgumentParser(
        "python -m tests.fuzz",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reuse", type=int, default=1000, help="calls for each window and dtype")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument(
        "--backend",
        choices=("webgpu", "torch"),
        default=os.environ.get("POOLGPU_BACKEND", "webgpu"),
    )
    options = parser.parse_args(argv)
    if options.calls < 1 or options.reuse < 1:
        parser.error("--calls and --reuse must be at least 1")
    if options.backend == "webgpu":
        print(poolgpu.adapter_info())
    return 1 if run(**vars(options))["failed"] else 0


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
