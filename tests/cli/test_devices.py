"""`--device`. The meta device poses as an accelerator: it refuses to mix with the CPU's tensors."""

import json
import math
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import poolgpu
from poolgpu._cli import demo, devices, machine, timing
from poolgpu._cli.bench.measuring import check, measure_models
from poolgpu._cli.bench.workloads import inputs
from poolgpu._cli.bench.workloads.table import WORKLOADS, select
from poolgpu._cli.bench.workloads.workload import Workload
from poolgpu._cli.main import main
from poolgpu._dispatch import backend
from tests.cli.conftest import TOY, TOY_MODEL, row

META = torch.device("meta")


def pose_as(monkeypatch, kind, count):
    found = torch.device(kind) if count else None
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: found)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: count)


class Queue(TorchDispatchMode):
    """Counts the meta device's ops since it was last synchronised. Its numbers read as 0."""

    pending = total = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return 0.0
        result = function(*args, **kwargs or {})
        if any(getattr(y, "is_meta", False) for y in tree_leaves(result)):
            self.pending += 1
            self.total += 1
        return result

    def synchronize(self, device):
        assert device.type == "meta"
        self.pending = 0


@pytest.fixture
def accelerator(monkeypatch, no_adapter):
    """Fails unless each timed call works on the accelerator, and waits for it."""
    queue, turn = Queue(), timing.Contender.turn

    def checked_turn(contender):
        before = queue.total
        durations = turn(contender)
        assert queue.total > before and queue.pending == 0
        return durations

    def verify(results, wanted, **_):
        assert all(y.is_meta for y in results)
        assert [y.shape for y in results] == [y.shape for y in wanted]

    pose_as(monkeypatch, "meta", 1)
    monkeypatch.setattr(torch, "meta", SimpleNamespace(get_device_name=lambda _: "card"), False)
    monkeypatch.setattr(torch.accelerator, "synchronize", queue.synchronize)
    monkeypatch.setattr(timing.Contender, "turn", checked_turn)
    for module in (check, measure_models):
        monkeypatch.setattr(module, "verify", verify)
    monkeypatch.setattr(inputs, "LEAST_BYTES", 10_000)
    with queue:
        yield


@pytest.mark.parametrize("command", ["bench", "demo"])
@pytest.mark.parametrize(
    ("count", "name"),
    [(0, "cuda"), *[(2, name) for name in ("mps", "cuda:2", "cuda:256", "cuda:-1", "gpu", "")]],
)
def test_a_missing_or_misspelt_device_is_refused_before_any_work(
    command, count, name, monkeypatch, capsys
):
    pose_as(monkeypatch, "cuda", count)
    monkeypatch.setattr(machine, "describe", lambda **_: pytest.fail("the run began"))
    assert main([command, "--device", name]) == 1
    choices = "cpu, cuda, cuda:0, cuda:1" if count else "cpu"
    assert f"({choices}), got {name!r}" in capsys.readouterr().err


def test_info_lists_the_accelerators_even_with_no_adapter(no_adapter, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"card {device.index}")
    for count, listed in (0, "none"), (2, "cuda:0 (card 0), cuda:1 (card 1)"):
        pose_as(monkeypatch, "cuda", count)
        main(["info"])
        assert f"torch's accelerators: {listed}\n" in capsys.readouterr().out
    assert devices.chosen("cuda:1") == torch.device("cuda", 1)


def test_the_cpu_is_named_in_the_report_and_the_file(only, tmp_path, capsys):
    only(TOY_MODEL)
    assert main(["bench", "--device", "cpu", "--json", str(tmp_path / "a.json")]) == 0
    assert "- Device: cpu\n" in capsys.readouterr().out
    results = json.loads((tmp_path / "a.json").read_text())
    assert results["device"] == "cpu" and results["models"][0]["shape"] == list(TOY.shape)


@pytest.mark.usefixtures("accelerator")
def test_bench_times_a_raised_batch_on_the_device_with_the_peers_that_run_there(
    only, tmp_path, capsys
):
    [pyramid], [point] = select(["chain/pyramid"]), select(["sweep/avg k=5"])
    small = [replace(w, shape=(1, 1, 32, 32), baseline=TOY) for w in (pyramid, point)]
    only(replace(TOY, group="statistics"), *small, *select(["tiny"]), TOY_MODEL)
    figures, picture = tmp_path / "a.json", tmp_path / "a.svg"
    assert main(["bench", "--device", "meta", "--json", str(figures), "--plot", str(picture)]) == 0
    out = capsys.readouterr().out
    assert "- Device: meta (card)" in out and "adapter" not in out and "missing" not in out
    assert list(row(out, "toy"))[2:5] == ["auto", "tensor ops", "torch"]
    assert "poolgpu on meta" in picture.read_text()

    results = json.loads(figures.read_text())
    toy, _, point, tiny = results["workloads"]
    assert results["device"] == "meta"
    assert toy["shape"] == point["baseline"]["shape"] == results["models"][0]["shape"]
    assert (toy["shape"], tiny["shape"]) == ([10, 3, 10, 10], [1, 1, 8, 8])
    for times in toy["times"].values():
        assert list(times["peers"]) == ["torch"] and "peak_bytes" not in times["auto"]


@pytest.mark.usefixtures("accelerator")
def test_a_dtype_that_the_device_lacks_is_left_out(only, monkeypatch, capsys):
    def ones(*_, **__):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")

    only(replace(TOY, dtype=torch.float64))
    monkeypatch.setattr(torch, "ones", ones)
    assert main(["bench", "--device", "meta"]) == 0
    assert "left out, as meta has no torch.float64" in capsys.readouterr().err


def test_each_batch_is_raised_just_past_100_mb():
    for workload in WORKLOADS:
        if isinstance(workload, Workload) and workload.group != "tiny":
            nbytes = math.prod(workload.shape) * workload.dtype.itemsize
            assert (workload.copies(META) - 1) * nbytes < 1e8 <= workload.copies(META) * nbytes


@pytest.mark.parametrize(
    ("label", "shape"),
    [
        ("layout/ResNet stem, channels_last", (2, 3, 9, 8)),
        ("beyond/masked mean", (2, 1, 20, 20)),
        ("statistics/rolling 51", (1, 2, 60)),
        ("regions/mask head", (2, 1, 50, 60)),
        ("regions/graph mean", (5000, 2)),
        ("regions/point pillars, tenfold", (121_000, 2)),
    ],
)
def test_a_raised_batch_has_the_repeated_results(label, shape, monkeypatch):
    [workload] = [replace(w, shape=shape) for w in WORKLOADS if w.label == label]
    monkeypatch.setattr(Workload, "copies", lambda *_: 3)
    *_, (problem, wanted) = check.on_device(workload, devices.CPU).values()
    x = problem.inputs[0]
    assert len(x) == 3 * shape[0] and x.stride() == workload.inputs()[0].stride()
    with poolgpu.backend("torch"):
        check.verify(problem.step(workload.call.ours)(), wanted, noise=workload.call.noise)


@pytest.mark.usefixtures("accelerator")
def test_the_demo_trains_on_the_device_through_the_default_backend(monkeypatch, capsys):
    seen, forward = set(), torch.nn.Conv2d.forward

    def spy(self, x):
        seen.add((backend.current(), x.device.type, self.weight.device.type))
        return forward(self, x)

    monkeypatch.setattr(torch.nn.Conv2d, "forward", spy)
    monkeypatch.setattr(demo, "STEPS", 1)
    assert main(["demo", "--device", "meta"]) == 0
    out = capsys.readouterr().out
    assert seen == {("auto", "meta", "meta")}
    assert re.search(r"A step, in ms: default [\d.]+, torch [\d.]+\.", out)
    assert list(row(out, "stem")) == ["layer", "module", "input", "difference", "default", "torch"]
