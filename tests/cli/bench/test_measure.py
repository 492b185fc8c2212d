"""Only right results are timed, and whoever is not timed is shown with the reason."""

import json
import platform
import sys
from collections import Counter
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from poolgpu._cli import devices
from poolgpu._cli.bench.columns import COLUMNS, Column
from poolgpu._cli.bench.measuring import check
from poolgpu._cli.bench.measuring.measure import measure
from poolgpu._cli.bench.peers import table
from poolgpu._cli.bench.workloads import calls
from poolgpu._cli.bench.workloads.table import select
from poolgpu._cli.main import main
from poolgpu._dispatch import backend
from tests.cli.conftest import TOY, row

ENGINES = [column.key for column in COLUMNS if column.only_on != "accelerator"]


def measured(workload):
    return measure(workload, devices.CPU, has_adapter=True)


def spoiled(workload, who, spoil):
    right = getattr(workload.call, who)
    return replace(workload, call=replace(workload.call, **{who: lambda x: spoil(right(x))}))


def one_cell(value):
    def spoil(y):
        change = torch.zeros_like(y)
        change[-1, -1, -1, -1] = value
        return y + change

    return spoil


@pytest.mark.parametrize(
    "spoil", [one_cell(1e-4), one_cell(torch.nan), lambda y: y[:1]], ids=["value", "nan", "shape"]
)
def test_a_wrong_result_is_not_timed(spoil):
    wrong = replace(spoiled(TOY, "ours", spoil), backward=False)
    times = measured(wrong)["times"]["forward"]
    assert not times["peers"]
    for engine in ENGINES:
        assert list(times[engine]) == ["missing"]
        assert times[engine]["missing"].startswith("wrong result")


@pytest.mark.parametrize("place", range(5))
def test_a_large_result_is_checked_in_every_slab(place, monkeypatch):
    monkeypatch.setattr(check, "_SLAB_CELLS", 4)
    got, want = torch.ones(5, 2), torch.ones(5, 2, dtype=torch.float64)
    check.verify([got], [want])
    got[place, 1] = 2
    with pytest.raises(check.WrongResultError, match="off by 1,"):
        check.verify([got], [want])


@pytest.mark.parametrize(
    ("key", "name"), [("auto", "auto"), ("poolgpu", "webgpu"), ("tensor_ops", "torch")]
)
def test_each_backend_is_checked_and_fails_alone(key, name):
    wrong = spoiled(TOY, "ours", lambda y: y + (backend.current() == name))
    for times in measured(wrong)["times"].values():
        assert [engine for engine in ENGINES if "seconds" not in times[engine]] == [key]
        assert "seconds" in times["peers"]["torch"]


def test_each_backend_is_timed_under_its_own_setting():
    seen = Counter()
    counting = spoiled(TOY, "ours", lambda y: seen.update([backend.current()]) or y)
    measured(replace(counting, peers="none", backward=False))
    assert seen["auto"] == seen["webgpu"] == seen["torch"] > 2


def test_a_new_column_and_a_new_peer_each_take_one_line(only, monkeypatch, tmp_path, capsys):
    def library(call, inputs):
        return {"its way": lambda: lambda: [F.max_pool2d(*inputs, 3, 2, 1)]}

    only(replace(TOY, baseline=TOY))
    monkeypatch.setitem(table.LIBRARIES, "newcomer", library)
    COLUMNS.append(Column("third engine", "torch", "third", {"color": "k"}, "third_baseline"))
    COLUMNS.append(Column("elsewhere", "torch", "elsewhere", {}, only_on="accelerator"))
    try:
        assert main(["bench", "--plot", str(tmp_path / "a.svg")]) == 0
    finally:
        del COLUMNS[-2:]
    out = capsys.readouterr().out
    cells = row(out, "toy")
    assert float(cells["newcomer"]) > 0 and "elsewhere" not in cells
    assert " / " in cells["third engine"] and " / " in cells["cost, third engine"]
    assert "third engine, with backward" in out
    assert "third engine" in (tmp_path / "a.svg").read_text()


def test_only_the_shaders_keep_a_chain_on_the_device():
    plain = replace(TOY, call=calls.chain(TOY.call, 2), backward=False, peers="none")
    seen = set()
    resident = spoiled(
        replace(plain, call=calls.resident(plain.call), baseline=plain),
        "resident",
        lambda levels: seen.add(backend.current()) or levels,
    )
    times = measured(resident)["times"]["forward"]
    assert seen == {"webgpu"}
    assert "seconds" in times["baseline"] and "auto_baseline" not in times


def test_a_wrong_gradient_is_not_timed_and_fails_the_run(only, tmp_path, capsys):
    only(spoiled(TOY, "ours", lambda y: 2 * y - y.detach()), TOY)
    assert main(["bench", "--json", str(tmp_path / "a.json")]) == 1
    out, err = capsys.readouterr()
    assert "small/toy, with backward, shaders: wrong result" in err
    assert "failed" in out and ", 1 of 2)" in out
    wrong, right = json.loads((tmp_path / "a.json").read_text())["workloads"]
    assert "seconds" in wrong["times"]["forward"]["poolgpu"]
    assert "seconds" not in wrong["times"]["with_backward"]["poolgpu"]
    assert "seconds" in right["times"]["with_backward"]["poolgpu"]


def test_a_wrong_baseline_is_never_timed():
    workload = replace(TOY, peers="none", baseline=spoiled(TOY, "ours", one_cell(1)))
    times = measured(workload)["times"]["forward"]
    assert times["baseline"]["missing"].startswith("wrong result")
    assert times["auto_baseline"]["missing"].startswith("wrong result")


def test_a_wrong_peer_is_missing():
    times = measured(spoiled(TOY, "theirs", one_cell(1)))["times"]
    assert times["forward"]["peers"]["torch"]["missing"].startswith("wrong result")
    assert "seconds" in times["forward"]["poolgpu"]


def test_a_peer_is_compared_only_where_it_agrees_but_poolgpu_everywhere():
    call = replace(TOY.call, agreed=(..., slice(-1)))
    workload = replace(TOY, call=call, backward=False)
    times = measured(spoiled(workload, "theirs", one_cell(1)))["times"]["forward"]
    assert "seconds" in times["peers"]["torch"]
    times = measured(spoiled(workload, "ours", one_cell(1)))["times"]["forward"]
    assert times["auto"]["missing"].startswith("wrong result")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux with glibc")
def test_peak_memory_counts_what_a_call_frees_and_nothing_from_before():
    def wasteful(y):
        torch.ones(48 << 20 if backend.current() == "auto" else 0, dtype=torch.uint8)
        return y

    workload = replace(TOY, peers="none", backward=False, group="statistics")
    times = measured(spoiled(workload, "ours", wasteful))["times"]["forward"]
    assert times["tensor_ops"]["peak_bytes"] < 16 << 20 < 40 << 20 < times["auto"]["peak_bytes"]


def test_peers_that_are_not_installed_show_as_missing(only, monkeypatch, capsys):
    only(replace(TOY, call=calls.sliding("max", 2, 3, 1, 1), backward=False, peers="all"))
    for module in ("onnxruntime", "cv2", "scipy.ndimage"):
        monkeypatch.setitem(sys.modules, module, None)
    assert main(["bench"]) == 0
    out = capsys.readouterr().out
    missing = {peer for peer, cell in row(out, "toy").items() if cell == "missing"}
    assert missing == {"ORT CPU", "ORT WebGPU", "OpenCV", "scipy"}
    assert "- ORT CPU, on toy: not installed (pip install onnxruntime)" in out
    assert "- OpenCV, on toy: not installed (pip install opencv-python-headless)" in out
    assert "- scipy, on toy: not installed (pip install scipy)" in out


def test_the_report_says_that_torchvision_is_absent(only, monkeypatch, capsys):
    only(replace(select(["regions/mask head"])[0], shape=(1, 2, 9, 9), backward=False))
    monkeypatch.setitem(sys.modules, "torchvision.ops", None)
    assert main(["bench"]) == 0
    out = capsys.readouterr().out
    assert "- torchvision, on mask head: not installed (pip install torchvision)" in out


def test_an_unaffordable_peer_is_never_run():
    def only_shapes(x):
        assert x.is_meta
        return TOY.call.theirs(x)

    workload = replace(TOY, call=replace(TOY.call, theirs=only_shapes), peers="too slow")
    for times in measured(workload)["times"].values():
        assert times["peers"]["torch"] == {"missing": "not timed, as it would take too long"}


def test_a_node_that_the_webgpu_provider_lacks_is_not_timed_on_the_cpu():
    call = calls.lp(2, 3, 2)
    workload = replace(TOY, call=replace(call, graphs=call.graphs[:1]), backward=False, peers="all")
    peers = measured(workload)["times"]["forward"]["peers"]
    assert peers["ORT CPU"]["way"].startswith("LpPool, opset")
    assert "seconds" in peers["ORT CPU"]
    assert "seconds" not in peers["ORT WebGPU"]


def test_the_least_traffic_is_each_tensor_once():
    times = measured(replace(TOY, peers="none"))["times"]
    assert times["forward"]["least_bytes"] == 4 * 6 * (100 + 25)
    assert times["with_backward"]["least_bytes"] == 2 * times["forward"]["least_bytes"]


def test_the_incoming_gradient_is_dense():
    gradient = check.problems(TOY)[1].gradient
    assert gradient.shape == F.max_pool2d(*TOY.inputs(), 3, 2, 1).shape
    assert gradient.is_contiguous() and gradient.unique().numel() == gradient.numel()
