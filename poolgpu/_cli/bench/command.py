"""`python -m poolgpu bench`."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from poolgpu._cli import devices, files, machine
from poolgpu._cli.bench.measuring import allocator, floors, measure_models
from poolgpu._cli.bench.measuring.measure import Judge
from poolgpu._cli.bench.reporting import plot, report
from poolgpu._cli.bench.results import FORMAT, Results, failures
from poolgpu._cli.bench.workloads import table
from poolgpu._cli.bench.workloads.models import Model
from poolgpu._cli.errors import CommandError


def run(
    filters: Sequence[str],
    device: torch.device,
    json_file: Path | None,
    plot_file: Path | None,
    keeps_memory: bool,
) -> None:
    """Prints the report to stdout and the progress to stderr."""
    chosen = table.select(filters)
    image_format = plot.image_format(plot_file) if plot_file else ""
    paths = [path for path in (json_file, plot_file) if path]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise CommandError(f"--json and --plot both name {json_file}")
    for path in paths:
        files.check_writable(path)

    described = machine.describe(needs_adapter=False, device=device)
    print(machine.summary(described), end="\n\n", flush=True)
    results = _measure(chosen, device, described, keeps_memory)
    # The files go first, so that a closed pipe cannot cost the run, nor a full disk the report.
    try:
        if json_file:
            files.write(json_file, (json.dumps(results, indent=1) + "\n").encode())
        if plot_file:
            files.write(plot_file, plot.plot(results, image_format))
    finally:
        print(report.report(results))
    if failed := failures(results):
        raise CommandError(
            "\n  ".join(["poolgpu failed its check, and was not timed, on", *failed])
        )


def _measure(
    chosen: list[table.Workload | Model],
    device: torch.device,
    described: machine.Machine,
    keeps_memory: bool,
) -> Results:
    has_adapter = described["adapter"] != machine.NO_ADAPTER
    results = Results(
        format=FORMAT,
        **described,
        keeps_freed_memory=keeps_memory and allocator.keep_freed_memory(),
        copy_bytes_per_second=floors.copy_bandwidth() if has_adapter else 0.0,
        workloads=[],
        models=[],
    )
    judge = Judge(has_adapter, device)
    for number, workload in enumerate(chosen, 1):
        print(f"[{number}/{len(chosen)}] {workload.label}: ", end="", file=sys.stderr, flush=True)
        if isinstance(workload, Model):
            results["models"].append(measure_models.measure(workload, device))
            print(report.model_line(results["models"][-1]), file=sys.stderr)
        elif not devices.has_dtype(device, workload.dtype):
            print(f"left out, as {device} has no {workload.dtype}", file=sys.stderr)
        else:
            results["workloads"].append(judge.measure(workload))
            print(report.one_line(results["workloads"][-1]), file=sys.stderr)
    print(file=sys.stderr)
    return results
