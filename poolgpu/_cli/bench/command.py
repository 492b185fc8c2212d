"""`python -m poolgpu bench`."""

import contextlib
import json
import os
import random
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from poolgpu._cli import devices, files, machine
from poolgpu._cli.bench.audit import report as audit_report
from poolgpu._cli.bench.audit.draw import FAMILIES
from poolgpu._cli.bench.audit.measure import audit
from poolgpu._cli.bench.measuring import (
    accelerator,
    counts,
    floors,
    measure,
    measure_models,
    memory,
)
from poolgpu._cli.bench.optional import imported
from poolgpu._cli.bench.reporting import counts as counts_report
from poolgpu._cli.bench.reporting import report
from poolgpu._cli.bench.reporting.figures import Row, failures
from poolgpu._cli.bench.results import FORMAT, Entry, Results
from poolgpu._cli.bench.workloads.models import Model
from poolgpu._cli.bench.workloads.table import AMP, select
from poolgpu._cli.bench.workloads.workload import Workload
from poolgpu._cli.errors import CommandError

AUDIT = "audit"


def run(
    filters: Sequence[str],
    device: torch.device,
    json_file: Path | None,
    plot_file: Path | None,
    keep_memory: bool,
    only_counts: bool,
    seed: int | None,
) -> None:
    """Prints the report to stdout and the progress to stderr."""
    is_absent = device != devices.CPU and not devices.accelerators()
    if AUDIT in filters:
        others = {"another NAME": len(filters) > 1, "--plot": plot_file, "--counts": only_counts}
        for name in filter(others.get, others):
            raise CommandError(
                f"{AUDIT} takes only --seed, --device, --json and --keep-memory, not {name}"
            )
        if is_absent:
            raise CommandError(f"--device {device}: torch {torch.__version__} finds no GPU here")
        return _audit(
            random.randrange(10**6) if seed is None else seed, device, json_file, keep_memory
        )
    if seed is not None:
        raise CommandError(f"--seed {seed}: only `bench {AUDIT}` draws its calls")
    chosen = select(filters)
    if only_counts or is_absent:
        why = (
            "--counts was given" if only_counts else f"torch {torch.__version__} finds no GPU here"
        )
        if plot_file:
            raise CommandError(f"--plot draws times, and there are none: {why}")
        return _count(chosen, json_file, why)
    if device == devices.CPU and not filters:
        chosen = [workload for workload in chosen if workload.group != AMP]
    if plot_file:
        try:
            from poolgpu._cli.bench.reporting import plot
        except ImportError as error:
            raise CommandError("--plot needs matplotlib: pip install matplotlib") from error
        image_format = plot.image_format(plot_file)
    paths = [path for path in (json_file, plot_file) if path]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise CommandError(f"--json and --plot both name {json_file}")
    for path in paths:
        files.check_writable(path)

    results = _measure(chosen, device, keep_memory)
    # The files go first, so that a closed pipe cannot cost the run, nor a full disk the report.
    try:
        if json_file:
            _store(json_file, results)
        if plot_file:
            files.write(plot_file, plot.plot(results, image_format))
    finally:
        print(report.report(results))
    _raise_failures(results)


def _audit(seed: int, device: torch.device, json_file: Path | None, keep_memory: bool) -> None:
    if json_file:
        files.check_writable(json_file)
    results, families = _start(device, keep_memory), list(FAMILIES)
    print(f"The audit's seed is {seed}.", end="\n\n", flush=True)
    try:
        imported("torchvision")
    except ImportError as error:
        print(f"RoI is left out, as torchvision is {error}.", end="\n\n", flush=True)
        families.remove("RoI")
    results["seed"], results["workloads"] = seed, list(audit(seed, families, device))
    try:
        if json_file:
            _store(json_file, results)
    finally:
        print(audit_report.report(list(map(Row, results["workloads"]))))
    _raise_failures(results)


def _raise_failures(results: Results) -> None:
    if failed := failures(results):
        heading = "poolgpu failed its check, and was not timed, on"
        raise CommandError("\n  ".join([heading, *failed]))


def _store(json_file: Path, data: object) -> None:
    files.write(json_file, (json.dumps(data, indent=1) + "\n").encode())


def _count(chosen: list[Workload | Model], json_file: Path | None, why: str) -> None:
    workloads = [each for each in chosen if isinstance(each, Workload)]
    if not workloads:
        raise CommandError(f"whole models can only be timed, and {why}")
    if json_file:
        files.check_writable(json_file)
    print(f"Nothing is timed, since {why}.", end="\n\n", flush=True)
    counted = [counts.count(workload) for workload in workloads]
    try:
        if json_file:
            _store(json_file, {"format": FORMAT, "counted": counted})
    finally:
        print(counts_report.report(counted))


def _start(device: torch.device, keep_memory: bool) -> Results:
    """Prints what the machine is, and gives results with no times yet."""
    described = machine.describe(needs_adapter=False, device=device)
    print(machine.summary(described), end="\n\n", flush=True)
    return Results(
        format=FORMAT,
        **described,
        keeps_freed_memory=keep_memory and memory.keep_freed_memory(),
        copy_bytes_per_second=0.0,
        workloads=[],
        models=[],
    )


def _measure(chosen: list[Workload | Model], device: torch.device, keep_memory: bool) -> Results:
    results = _start(device, keep_memory)
    has_adapter = results["adapter"] != machine.NO_ADAPTER
    results["copy_bytes_per_second"] = _copy_bandwidth(device, has_adapter)
    timed: list[tuple[Workload, Entry]] = []
    for number, workload in enumerate(chosen, 1):
        print(f"[{number}/{len(chosen)}] {workload.label}: ", end="", file=sys.stderr, flush=True)
        try:
            if isinstance(workload, Model):
                results["models"].append(entry := measure_models.measure(workload, device))
            elif devices.has_dtype(device, workload.dtype):
                results["workloads"].append(entry := measure.measure(workload, device, has_adapter))
                timed.append((workload, entry))
            else:
                print(f"left out, as {device} has no {workload.dtype}", file=sys.stderr)
                continue
            print(report.one_line(Row(entry)), file=sys.stderr)
        except torch.OutOfMemoryError:
            print(f"left out, as {device} has too little memory", file=sys.stderr)
    if device != devices.CPU:
        print("Counting each call's kernels and memory.", file=sys.stderr)
        for workload, entry in timed:
            with contextlib.suppress(torch.OutOfMemoryError):
                accelerator.add_usage(workload, entry, device)
    print(file=sys.stderr)
    return results


def _copy_bandwidth(device: torch.device, has_adapter: bool) -> float:
    if device != devices.CPU:
        return accelerator.copy_bandwidth(device)
    return floors.copy_bandwidth() if has_adapter else 0.0
