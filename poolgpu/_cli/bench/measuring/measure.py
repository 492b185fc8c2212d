"""Checks one workload, and times each function whose result is right."""

import statistics
from functools import partial

import torch
from torch import Tensor

import poolgpu
from poolgpu._cli import devices
from poolgpu._cli.bench.columns import COLUMNS, SHADERS, Column
from poolgpu._cli.bench.measuring import check, floors, memory
from poolgpu._cli.bench.measuring.entrants import Entrant, checked, fastest, timed
from poolgpu._cli.bench.peers.table import peers
from poolgpu._cli.bench.results import MODES, NEEDS_ADAPTER, WITHOUT_TORCH, Entry, Time, Times, ours
from poolgpu._cli.bench.workloads.calls import Call
from poolgpu._cli.bench.workloads.workload import Problem, Workload
from poolgpu._cli.timing import BRIEF, Contender


def measure(workload: Workload, device: torch.device, has_adapter: bool) -> Entry:
    place = "cpu" if device == devices.CPU else "accelerator"
    columns = [column for column in COLUMNS if column.only_on in (place, None)]
    enter = partial(_enter, has_adapter)
    entry = Entry(
        group=workload.group,
        name=workload.name,
        call=workload.call.text,
        shape=workload.shape_on(device),
        dtype=str(workload.dtype).removeprefix("torch."),
        times={},
    )
    if workload.series:
        entry["series"] = {"op": workload.series[0], "kernel_size": workload.series[1]}

    baselines: dict[str, dict[str, Entrant]] = {mode: {} for mode in MODES}
    if isinstance(baseline := workload.baseline, Workload):
        entry["baseline"] = {"name": baseline.name, "shape": baseline.shape_on(device)}
        # Only the shaders keep tensors on the device, so only their call differs from this one.
        compared = [c for c in columns if c is SHADERS or not workload.call.resident]
        keys = {column.baseline_key: column for column in compared if column.baseline_key}
        baselines |= {
            mode: {key: enter(column, baseline.call, *case) for key, column in keys.items()}
            for mode, case in check.on_device(baseline, device).items()
        }
    elif baseline and has_adapter:
        entry["baseline"] = {"name": baseline, "shape": entry["shape"]}
        baselines["forward"][SHADERS.baseline_key] = Contender(floors.empty_round_trip())

    for mode, (problem, wanted) in check.on_device(workload, device).items():
        entrants = {each.key: enter(each, workload.call, problem, wanted) for each in columns}
        times = entry["times"][mode] = _times(workload, problem, wanted, entrants, baselines[mode])
        if workload.group in WITHOUT_TORCH and place == "cpu":
            for key, entrant in entrants.items():
                if isinstance(entrant, Contender):
                    ours(times)[key] |= memory.peak(entrant, has_adapter)
    return entry


def _enter(
    has_adapter: bool, column: Column, call: Call, problem: Problem, wanted: list[Tensor]
) -> Entrant:
    if column is SHADERS and not has_adapter:
        return NEEDS_ADAPTER
    step = problem.step(call.resident if column is SHADERS and call.resident else call.ours)

    def verify() -> None:
        step()  # Check the second call: like every timed one, it gets buffers that hold old data.
        check.verify(step(), wanted, noise=call.noise)

    return checked(step, partial(poolgpu.backend, column.backend), verify, column.may_refuse)


def _times(
    workload: Workload,
    problem: Problem,
    wanted: list[Tensor],
    entrants: dict[str, Entrant],
    baselines: dict[str, Entrant],
) -> Times:
    kernel_samples: list[float] = []
    if isinstance(shaders := entrants.get(SHADERS.key), Contender):
        step = shaders.function
        shaders.function = lambda: kernel_samples.append(floors.kernel_seconds(step))
    field, choices = entrants | baselines, dict[str, Time]()
    if any(isinstance(entrant, Contender) for entrant in entrants.values()):
        for name, ways in peers(workload, problem).items():
            field[name], choices[name] = fastest(ways, wanted, workload.call.agreed)
    records = timed(field, most=BRIEF if workload.group in WITHOUT_TORCH else None)

    if kernel_samples:
        records[SHADERS.key]["kernel_seconds"] = statistics.median(kernel_samples)
    cells = sum(x.numel() for x in [*wanted, problem.gradient] if x is not None)
    times = Times(
        poolgpu=Time(),
        peers={name: records.pop(name) | choice for name, choice in choices.items()},
        least_bytes=sum(x.nbytes for x in problem.inputs) + cells * workload.dtype.itemsize,
    )
    ours(times).update(records)
    return times
