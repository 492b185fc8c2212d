"""`--device`. The meta device poses as an accelerator: it refuses to mix with the CPU's tensors."""

import json
import math
import re
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import poolgpu
from poolgpu._cli import demo, devices, machine, timing
from poolgpu._cli.bench.measuring import accelerator as on_accelerator
from poolgpu._cli.bench.measuring import check, measure_models
from poolgpu._cli.bench.peers.table import peers
from poolgpu._cli.bench.workloads import inputs
from poolgpu._cli.bench.workloads.table import WORKLOADS, select
from poolgpu._cli.bench.workloads.workload import Problem, Workload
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
    # Neither the compiler nor the allocator's counts serve the meta device.
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(torch.accelerator, "reset_peak_memory_stats", lambda _: None)
    monkeypatch.setattr(torch.accelerator, "memory_allocated", lambda _: 1 << 20)
    monkeypatch.setattr(torch.accelerator, "max_memory_allocated", lambda _: 8 << 20)
    with queue:
        yield


@pytest.mark.parametrize("command", ["bench", "demo"])
@pytest.mark.parametrize(
    ("count", "name"),
    [
        (0, "mps"),
        (0, "cuda:1"),
        *[(2, name) for name in ("mps", "cuda:2", "cuda:256", "cuda:-1", "gpu", "")],
    ],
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
    assert list(row(out, "toy"))[2:6] == ["auto", "triton", "tensor ops", "torch"]
    assert row(out, "statistics/toy")["triton"] == "(7) / (7)" and "Share of the floor" in out
    assert "poolgpu on meta" in picture.read_text()

    results = json.loads(figures.read_text())
    toy, _, point, tiny = results["workloads"]
    assert results["device"] == "meta" and results["copy_bytes_per_second"] > 0
    assert toy["shape"] == point["baseline"]["shape"] == results["models"][0]["shape"]
    assert (toy["shape"], tiny["shape"]) == ([10, 3, 10, 10], [1, 1, 8, 8])
    for times in toy["times"].values():
        assert list(times["peers"]) == ["torch"]
        assert times["auto"]["peak_bytes"] == times["peers"]["torch"]["peak_bytes"] == 7 << 20
    for times in point["times"].values():
        assert list(times["peers"]) == ["torch", "torch.compile"]


def failing(error, under):
    def function(x):
        if backend.current() == under and len(x) > TOY.shape[0]:
            raise error
        return TOY.call.theirs(x)

    return function


@pytest.mark.usefixtures("accelerator")
@pytest.mark.parametrize(("name", "status"), [("triton", 0), ("auto", 1)])
def test_only_triton_may_refuse_a_workload(name, status, only, capsys):
    only(replace(TOY, call=replace(TOY.call, ours=failing(poolgpu.DeviceError("no way"), name))))
    assert main(["bench", "--device", "meta"]) == status
    out = capsys.readouterr().out
    assert row(out, "toy")[name] == ("failed / failed" if status else "not served")
    assert "no way" in out


@pytest.mark.usefixtures("accelerator")
def test_a_lack_of_memory_costs_only_that_peer_or_workload(only, capsys):
    def too_large(*_):
        raise torch.OutOfMemoryError("Tried to allocate 90.00 GiB")

    only(
        replace(TOY, name="large", call=replace(TOY.call, repeat=too_large)),
        replace(TOY, call=replace(TOY.call, other_peers={"greedy": {"its way": too_large}})),
    )
    assert main(["bench", "--device", "meta"]) == 0
    out, err = capsys.readouterr()
    assert "small/large: left out, as meta has too little memory" in err
    assert "- greedy, on toy: out of memory" in out and " / " in row(out, "toy")["torch"]


def test_the_compiled_peer_compiles_however_many_came_before(monkeypatch):
    graphs = []

    def compiler(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=compiler))
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda _: None)
    for workload in select(["small/VGG", "small/DenseNet"]):
        problem = Problem([torch.empty(workload.shape, device=META)])
        [prepare] = peers(workload, problem)["torch.compile"].values()
        with torch._dynamo.config.patch(recompile_limit=1):
            prepare()()
    assert len(graphs) == 2


def test_kernels_are_what_the_profiler_sees_on_the_device():
    """A CPU's events are its ops."""
    x = torch.ones(3)
    contender = timing.Contender(lambda: [x.neg_() for _ in range(5)])
    assert on_accelerator.kernels(contender, devices.CPU) == {"kernels": 5}
    assert on_accelerator.kernels(contender, torch.device("mps")) == {}


@pytest.mark.usefixtures("accelerator")
def test_the_copy_rate_is_of_bytes_read_and_written(clock, monkeypatch):
    def copy(target, source):
        clock.now += source.nbytes / 1e9
        return target.add_(source)

    monkeypatch.setattr(torch.Tensor, "copy_", copy)
    assert on_accelerator.copy_bandwidth(META) == pytest.approx(2e9)


def test_on_the_cpu_amp_runs_only_if_it_is_named(only, capsys):
    only(TOY_MODEL, replace(TOY, group="amp", peers="none", backward=False, batch=256))
    for filters in [], ["amp"]:
        assert main(["bench", *filters]) == 0
        assert ("on 2x3x10x10" in capsys.readouterr().out) == bool(filters)


@pytest.mark.usefixtures("accelerator")
def test_a_dtype_that_the_device_lacks_is_left_out(only, monkeypatch, capsys):
    def ones(*_, **__):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")

    only(replace(TOY, dtype=torch.float64))
    monkeypatch.setattr(torch, "ones", ones)
    assert main(["bench", "--device", "meta"]) == 0
    assert "left out, as meta has no torch.float64" in capsys.readouterr().err


def test_each_batch_is_raised_just_past_100_mb():
    fixed = {w.label: w.shape_on(META) for w in WORKLOADS if getattr(w, "batch", None)}
    assert fixed == {
        "amp/ResNet stem": [256, 64, 112, 112],
        "amp/VGG": [256, 64, 112, 112],
        "amp/DenseNet": [256, 128, 56, 56],
        "amp/PoolFormer": [256, 64, 56, 56],
        "amp/YOLO SPPF": [512, 256, 20, 20],
        "tiny/call overhead": [1, 1, 8, 8],
        "regions/Fast R-CNN, tenfold": [32, 32, 38, 50],
    }
    for workload in WORKLOADS:
        if isinstance(workload, Workload) and workload.label not in fixed:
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
