"""Checks one workload, and times each function whose result is right."""

import statistics
from functools import partial

import torch
from torch import Tensor

import poolgpu
from poolgpu._cli import devices
from poolgpu._cli.bench.measuring import check, floors, memory, ways
from poolgpu._cli.bench.peers.table import peers
from poolgpu._cli.bench.results import (
    BASELINES,
    ENGINES,
    MODES,
    NEEDS_ADAPTER,
    WITHOUT_TORCH,
    Engine,
    Entry,
    Time,
    Times,
    time_of,
)
from poolgpu._cli.bench.workloads import inputs
from poolgpu._cli.bench.workloads.calls import Call
from poolgpu._cli.bench.workloads.problem import Problem
from poolgpu._cli.bench.workloads.table import Workload
from poolgpu._cli.timing import Contender, race
from poolgpu._engines.registry import Backend

Entrant = Contender | str
"""What will be timed, or the reason why not."""
Entrants = dict[Engine, Entrant]

_BACKENDS: dict[Engine, Backend] = {"auto": "auto", "poolgpu": "webgpu", "tensor_ops": "torch"}


class Judge:
    """Measures workloads one after another. It checks a baseline that many share only once."""

    def __init__(self, has_adapter: bool = True, device: torch.device = devices.CPU) -> None:
        self._has_adapter = has_adapter
        self._device = device
        # The shaders would fetch an accelerator's tensors to the host, and time only that.
        self._engines = [each for each in ENGINES if each != "poolgpu" or device == devices.CPU]
        self._passed: set[Workload] = set()

    def measure(self, workload: Workload) -> Entry:
        entry = Entry(
            group=workload.group,
            name=workload.name,
            call=workload.call.text,
            shape=self._shape(workload),
            dtype=str(workload.dtype).removeprefix("torch."),
            times={},
        )
        if workload.series:
            entry["series"] = {"op": workload.series[0], "kernel_size": workload.series[1]}
        baselines: list[Entrants] = [{} for _ in MODES]
        if isinstance(baseline := workload.baseline, Workload):
            entry["baseline"] = {"name": baseline.name, "shape": self._shape(baseline)}
            # Only the shaders keep tensors on the device, so only their call differs from this one.
            baselines = self._baselines(baseline, only_shaders=bool(workload.call.resident))
        elif baseline and self._has_adapter:
            entry["baseline"] = {"name": baseline, "shape": entry["shape"]}
            baselines[0]["poolgpu"] = Contender(floors.empty_round_trip())
        problems, wanted = check.on_device(workload, self._device)
        entrants = []
        for mode, problem, results, bases in zip(MODES, problems, wanted, baselines, strict=False):
            ours = {
                each: self._enter(each, workload.call, problem, results) for each in self._engines
            }
            entry["times"][mode] = _times(workload, problem, results, ours, bases)
            if workload.measures_memory and self._device == devices.CPU:
                self._add_peaks(ours, entry["times"][mode])
            entrants.append(ours)
        self._note(workload, entrants)
        return entry

    def _shape(self, workload: Workload) -> list[int]:
        return list(inputs.raised(workload.shape, workload.copies(self._device)))

    def _add_peaks(self, ours: Entrants, times: Times) -> None:
        for engine, entrant in ours.items():
            if isinstance(entrant, Contender):
                with entrant.setting():
                    peak = memory.peak_bytes(entrant.function, self._has_adapter)
                if peak is not None:
                    times[engine]["peak_bytes"] = peak

    def _baselines(self, workload: Workload, only_shaders: bool) -> list[Entrants]:
        problems, wanted = check.on_device(workload, self._device, workload not in self._passed)
        compared = ["poolgpu"] if only_shaders else BASELINES
        engines = [engine for engine in self._engines if engine in compared]
        entrants = [
            {engine: self._enter(engine, workload.call, problem, results) for engine in engines}
            for problem, results in zip(problems, wanted, strict=True)
        ]
        if not only_shaders:
            self._note(workload, entrants)
        return entrants

    def _note(self, workload: Workload, entrants: list[Entrants]) -> None:
        everyone = [entrant for each in entrants for entrant in each.values()]
        if all(isinstance(each, Contender) or each == NEEDS_ADAPTER for each in everyone):
            self._passed.add(workload)

    def _enter(self, engine: Engine, call: Call, problem: Problem, wanted: list[Tensor]) -> Entrant:
        if engine == "poolgpu" and not self._has_adapter:
            return NEEDS_ADAPTER
        step = problem.step(call.resident if engine == "poolgpu" and call.resident else call.ours)
        setting = partial(poolgpu.backend, _BACKENDS[engine])
        try:
            with setting():
                # Check the second call: like every timed one, it gets buffers that hold old data.
                step()
                if wanted:
                    check.verify(step(), wanted, noise=call.noise)
        except check.FAILURES as error:
            return check.reason(error)
        return Contender(step, setting)


def _times(
    workload: Workload, problem: Problem, wanted: list[Tensor], ours: Entrants, baselines: Entrants
) -> Times:
    kernel_samples: list[float] = []
    if isinstance(shaders := ours.get("poolgpu"), Contender):
        step = shaders.function
        shaders.function = lambda: kernel_samples.append(floors.kernel_seconds(step))
    any_is_right = any(isinstance(entrant, Contender) for entrant in ours.values())
    entered = peers(workload, problem) if any_is_right else {}
    others = {
        name: ways.fastest(each, wanted, workload.call.agreed) for name, each in entered.items()
    }
    everyone = [*ours.values(), *baselines.values(), *(peer for peer, _ in others.values())]
    contenders = [entrant for entrant in everyone if isinstance(entrant, Contender)]
    race(contenders, is_brief=workload.group in WITHOUT_TORCH)

    cells = sum(x.numel() for x in [*wanted, problem.gradient] if x is not None)
    times = Times(
        auto=time_of(ours["auto"]),
        poolgpu=Time() if shaders is None else time_of(shaders),
        tensor_ops=time_of(ours["tensor_ops"]),
        peers={name: time_of(peer) | choice for name, (peer, choice) in others.items()},
        least_bytes=sum(x.nbytes for x in problem.inputs) + cells * workload.dtype.itemsize,
    )
    if kernel_samples:
        times["poolgpu"]["kernel_seconds"] = statistics.median(kernel_samples)
    for engine, baseline in baselines.items():
        times[BASELINES[engine]] = time_of(baseline)
    return times
