"""`python -m tests.tools.fuzz --calls N --seed S`: random calls, valid and not, against the oracle.

A call is one use of a public function on newly drawn values, with all of its results compared, or
with its refusal checked. The backward pass that follows some calls is compared too, but is not
counted as another call.

One function, window and dtype serve `--reuse` calls in a row, over changing shapes, layouts and
values, so that compiling does not take all the time. Every other such series forces the next
variant; the rest leave the choice to the planner. The report counts the distinct windows, and the
calls that reached each variant. Each failure prints a line that reproduces it after
`from tests.tools.sweep import *`, and the run goes on.
"""

import argparse
import itertools
import os
import random
import sys
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import torch

import poolgpu
from poolgpu._engines.webgpu.device import get_device
from poolgpu._errors import UnavailableError
from tests.engines.triton.interpreter import on_triton
from tests.oracle import FLOATS, INTEGERS, Knobs, check, random_call, reshaped, spoiled
from tests.oracle.generate import REGIONS, SLIDING, STATISTICS
from tests.shaders import forced
from tests.watch import all_compiling, watching

_DTYPES = ("float32",) * 12 + FLOATS * 4 + INTEGERS
_USUAL = Knobs(dtypes=_DTYPES, size=(1, 10), channels=(1, 4), kernel=(1, 4), work=4000)
_SLIDING = replace(_USUAL, families=SLIDING + STATISTICS)
# Small calls all run on the general shader, so these are large enough to get the tuned ones.
_TUNED = replace(_USUAL, ranks=(2,), channels=(1, 9), size=(8, 70), least_work=17_000, work=40_000)
_TUNED_SLIDING = replace(_TUNED, families=(*_SLIDING.families, "avg", "max"), option_percent=12)
MIX = (
    (12, _USUAL),
    (8, _SLIDING),
    (4, replace(_USUAL, ranks=(4, 5, 6), size=(1, 4), kernel=(1, 2))),
    (1, replace(_USUAL, batch=(0, 0))),
    (6, replace(_USUAL, families=REGIONS, size=(1, 20), channels=(1, 9), work=60_000)),
    (15, _TUNED),
    (25, replace(_TUNED_SLIDING, kernel=(2, 5), stride=(1, 2), square_percent=50)),
    (14, replace(_TUNED_SLIDING, size=(4, 30), kernel=(5, 17), stride=(1, 2), work=60_000)),
    (7, replace(_TUNED_SLIDING, ranks=(1,), size=(100, 4000), kernel=(2, 6))),
    (7, replace(_TUNED_SLIDING, ranks=(1,), size=(30, 700), kernel=(7, 130), work=60_000)),
    (7, replace(_TUNED_SLIDING, ranks=(3,), size=(3, 20), stride=(1, 2))),
)
"""The kinds of call that the planner is left to choose for, each with its share."""

_CALLS_PER_SHAPE = 8
_INVALID_SHARE = 0.1
_BACKWARD_SHARE = 0.5
_GENERAL = {"window-nd", "indices", "invert", "gather", "copy"}


@dataclass
class Report:
    outcomes: Counter = field(default_factory=Counter)
    variants: Counter = field(default_factory=Counter)
    """How many calls reached each."""
    tuned: int = 0
    """How many calls reached any but the general shaders."""
    windows: set = field(default_factory=set)
    functions: set = field(default_factory=set)

    def add_runs(self, runs, starts_series):
        self.variants.update(runs.variants)
        self.tuned += bool(runs.variants - _GENERAL)
        # Only once in a series: a global window, for one, would count anew with each shape.
        if runs and starts_series:
            lines = [line for line in runs[0][0].axes if not line.is_plain]
            self.windows.add(
                tuple((n.kind, n.kernel, n.stride, n.dilation, n.begin) for n in lines)
            )

    def summary(self, seconds):
        outcomes = ", ".join(f"{n:,} {outcome}" for outcome, n in sorted(self.outcomes.items()))
        return f"{self.outcomes.total():,} calls in {seconds:.0f} s: {outcomes}"

    def reach(self):
        names = forced.VARIANT_NAMES
        counts = ", ".join(f"{name} {self.variants[name]:,}" for name in names)
        return (
            f"{len(self.windows):,} distinct windows, {self.tuned:,} calls on tuned shaders, "
            f"{len(self.variants)} of {len(names)} variants: {counts}"
        )


def series(rng, forces):
    """Endless (first call, its knobs, the `Forced` that it is part of or None)."""
    shares, kinds = zip(*MIX, strict=True)
    for variant in itertools.cycle(forced.KNOBS):
        (knobs,) = rng.choices(kinds, shares)
        yield random_call(rng, knobs), knobs, None
        if forces:
            drawn = (forced.draw(rng, variant) for _ in itertools.count())
            case = next(case for case in drawn if case.problems())
            yield case.call, forced.KNOBS[variant], case


def stream(seed, reuse, forces):
    """Endless (step in its series, call, `Forced` or None, seed, whether to run backward)."""
    rng = random.Random(seed)
    for first, knobs, case in series(rng, forces):
        call = first
        for step in range(reuse):
            if step and step % _CALLS_PER_SHAPE == 0:
                call = reshaped(first, rng, knobs)
            is_spoiled = step and not case and rng.random() < _INVALID_SHARE
            drawn = spoiled(call, rng) if is_spoiled else call
            yield step, drawn, case, rng.getrandbits(32), rng.random() < _BACKWARD_SHARE


def run(calls, seed, reuse, backend, seconds=float("inf")):
    """Make the calls, printing progress and failures, and give their `Report`."""
    has_shaders = backend == "webgpu"
    if has_shaders:
        get_device().poison = True
    has_f64 = not has_shaders or get_device().limits.f64
    report, seen = Report(), Counter()
    start = reported = time.monotonic()
    with on_triton() if backend == "triton" else poolgpu.backend(backend):
        for step, call, case, call_seed, backward in stream(seed, reuse, has_shaders):
            now = time.monotonic()
            if report.outcomes.total() >= calls or now - start > seconds:
                break
            if now - reported > 10:
                reported = now
                print(report.summary(now - start), flush=True)
            report.functions.add(call.function)
            try:
                with watching() as runs, all_compiling() if has_shaders else nullcontext():
                    report.outcomes[_one(call, case, call_seed, backward, has_f64)] += 1
                report.add_runs(runs, starts_series=not step)
            except Exception as error:
                report.outcomes["failed"] += 1
                seen[call.function, call.dtype, call.flaw, str(error).partition(":")[0]] += 1
                notes = getattr(error, "__notes__", [])
                print(f"FAILED {type(error).__name__}: {error}", *notes, sep="\n    ", flush=True)
    print(f"{report.summary(time.monotonic() - start)}; {len(report.functions)} functions")
    if has_shaders:
        print(report.reach())
    for (function, dtype, _, what), count in seen.most_common():
        print(f"{count:8,} failed in {function} on {dtype}: {what[:60]}")
    return report


def _one(call, case, seed, backward, has_f64):
    lacks_f64 = call.dtype == "float64" and not has_f64
    try:
        if case:
            backward &= case.trains
            case._replace(call=call).check(seed, backward)
        else:
            check(call, seed, gradient=backward)
    except UnavailableError:
        if lacks_f64:
            return "refused for want of f64"
        raise
    # Unpooling only moves bits and an empty batch has none, so these two need no f64.
    if lacks_f64 and not call.flaw and "unpool" not in call.function and all(call.shape):
        raise AssertionError(f"float64 ran on an adapter without it: {call!r}")
    if call.flaw:
        return "refused as invalid"
    return "right with backward" if backward and call.dtype in FLOATS else "right"


def main(argv=None):
    parser = argparse.ArgumentParser(
        "python -m tests.tools.fuzz",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reuse", type=int, default=16, help="calls for each window and dtype")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument(
        "--backend",
        choices=("webgpu", "triton", "torch"),
        default=os.environ.get("POOLGPU_BACKEND", "webgpu"),
    )
    options = parser.parse_args(argv)
    if options.calls < 1 or options.reuse < 1:
        parser.error("--calls and --reuse must be at least 1")
    os.environ["TRITON_INTERPRET"] = "1"
    if options.backend == "webgpu":
        print(poolgpu.adapter_info())
    return 1 if run(**vars(options)).outcomes["failed"] else 0


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
