"""What can be learned without a GPU about the benchmark's shaders under the GPU table.

`scripts/check-proxies` runs this, and docs/gpu-proxies.md explains the figures. It fails if a
shader spills or uses scratch memory.
"""

import argparse
import contextlib
import functools
import sys

import torch

import poolgpu
from poolgpu._cli.bench.measuring import check
from poolgpu._cli.bench.workloads.table import AMP, Workload, select
from poolgpu.shaders._render import render
from tests.tools.proxies import lines, radv, spirv
from tests.watch import limited, watching


def _steps(workload, counts_lines):
    """The passes of a forward and then of a training step, each with its `Traffic` or None."""
    for problem in check.problems(workload):
        counting = lines.counting() if counts_lines else contextlib.nullcontext()
        with watching(dry=not counts_lines) as runs, counting as traffic:
            problem.step(workload.call.ours)()
        yield from zip(runs.passes, traffic or [None] * len(runs.passes), strict=True)


def _lines_text(touched):
    if not touched.instructions:
        return f"{'':13}"
    return f"{touched.lines / touched.instructions:6.1f} ({touched.lines / touched.fewest:4.1f})"


def report(workload, code_of, counts_lines):
    """Print a row for each of the workload's shaders, and return their `Code`."""
    by_shader = {}
    for step, traffic in _steps(workload, counts_lines):
        by_shader.setdefault(step.shader, []).append((step, traffic))
    print(workload.label)
    codes, totals = {}, [lines.Touched()] * 2
    for shader, runs in by_shader.items():
        step = runs[0][0]
        codes[shader] = code = code_of(render(shader), len(step.buffers))
        row = f"    {step.variant:14}{shader.template.split('/')[1]:24}" + "".join(
            f"{n:10}" for n in code
        )
        for at in range(2 * counts_lines):
            touched = sum((traffic[at] for _, traffic in runs), lines.Touched())
            totals[at] += touched
            row += f"  {_lines_text(touched)}"
        print(row, flush=True)
    if counts_lines:
        print(f"    {'in all':78}", *map(_lines_text, totals), sep="  ")
    return codes


def main(argv=None):
    parser = argparse.ArgumentParser("scripts/check-proxies", description=__doc__.splitlines()[0])
    parser.add_argument(
        "filters", nargs="*", help="groups or workloads, as the benchmark takes them"
    )
    parser.add_argument("--radv", required=True, metavar="LIBRARY", help="libvulkan_radeon.so")
    parser.add_argument("--chip", default="navi21", help="as RADV_FORCE_FAMILY names it")
    parser.add_argument("--lines", action="store_true", help="also run the shaders, to count lines")
    options = parser.parse_args(argv)

    columns = "".join(f"{name:>10}" for name in radv.Code._fields)
    print(
        f"{options.chip:42}{columns}",
        *["  lines a load, and a store (over the fewest)"] * options.lines,
    )
    codes = {}
    with (
        spirv.translating() as translate,
        poolgpu.backend("webgpu"),
        limited(software=False, tuned=()),
    ):
        compiler = radv.Compiler(options.radv, options.chip)

        @functools.cache
        def code_of(source, arrays):
            return compiler.compile(translate(source, arrays), arrays)

        for workload in select(options.filters):
            if isinstance(workload, Workload) and workload.group != AMP:
                codes |= report(workload, code_of, options.lines)
    spoiled = sum(code.spills + code.scratch > 0 for code in codes.values())
    print(
        f"{len(codes)} shaders, of which {spoiled} spill or use scratch. The most registers are "
        f"{max(code.registers for code in codes.values())}, and the fewest waves "
        f"{min(code.waves for code in codes.values())}."
    )
    return 1 if spoiled else 0


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
