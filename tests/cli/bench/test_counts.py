"""`bench --counts`, which is also what `bench --device cuda` gives with no GPU."""

import json
from dataclasses import replace

import pytest
import torch

from poolgpu import functional as P
from poolgpu._cli.bench.measuring import counts
from poolgpu._cli.bench.workloads import inputs
from poolgpu._cli.main import main
from poolgpu._engines import registry
from tests.cli.conftest import TOY, TOY_MODEL, row


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    monkeypatch.setattr(inputs, "LEAST_BYTES", 10_000)


@pytest.mark.parametrize(
    ("function", "traffic"),
    [
        (lambda x: (x.T, x.view(-1), x.contiguous(), x.float(), x.detach().squeeze_()), []),
        (lambda x: (torch.empty_like(x), x.new_empty(3), x.to("meta") + 1, x[0, 0].item()), []),
        (lambda x: (x * x, x.neg_(), torch.neg(x[0], out=x[1])), [48, 24, 24]),
        (lambda x: (torch.zeros_like(x), x.new_ones(1), torch.zeros(2)), [24, 4, 8]),
        (
            lambda x: (x.T.reshape(-1), x.half(), x.sort(), torch.cat([x[0], x[1]])),
            [48, 36, 96, 48],
        ),
        (lambda x: x[:1].expand(100, 3).sum(0), [24]),
        (lambda x: (torch.full((), 2.0).half(), x.sum().neg(), x.new_ones(())), [28, 8, 4]),
    ],
    ids=["views", "no cells", "each tensor once", "fills", "copies and sorts", "expanded", "0d"],
)
@pytest.mark.parametrize("is_written", [True, False])
def test_torchs_ops_count_if_they_write_cells(function, traffic, is_written):
    x = torch.ones(2, 3)
    with torch.inference_mode(), counts.TorchKernels(None if is_written else x) as seen:
        function(x)
    assert seen.traffic == traffic


def test_only_ops_on_written_tensors_run():
    unwritten, index = torch.ones(3), torch.tensor([2, 0, 1])
    with counts.TorchKernels(unwritten):
        assert unwritten.add_(index) is unwritten and index.sort().values.max().item() == 2
    assert unwritten.tolist() == [1, 1, 1]


def test_a_small_max_moves_its_floor_and_for_backward_a_byte_for_each_winner():
    cells, results = 10 * 3 * 100, 10 * 3 * 25
    floor = 4 * (cells + results)
    assert counts.count(TOY)["counts"] == {
        "forward": {"kernels": 1, "traffic_bytes": floor, "least_bytes": floor},
        "with_backward": {
            "kernels": 2,
            "traffic_bytes": 2 * (floor + results),
            "least_bytes": 2 * floor,
        },
    }


def test_torchs_kernels_count_inside_the_engine_too(monkeypatch):
    engine = registry.by_name()["triton"]
    run = engine.run
    monkeypatch.setattr(engine, "run", lambda op, x, *rest: run(op, x.clone(), *rest))
    counted = counts.count(TOY)["counts"]
    assert [each["kernels"] for each in counted.values()] == [2, 4]


@pytest.mark.parametrize(
    ("options", "why"), [(["--counts"], "--counts"), (["--device", "cuda"], "finds no GPU")]
)
def test_counts_are_marked_filtered_and_stored(options, why, only, tmp_path, capsys):
    mode = replace(TOY, name="toy mode", call=replace(TOY.call, ours=lambda x: P.mode_pool(x, 2)))
    only(TOY, mode, replace(TOY, name="other"), TOY_MODEL)
    assert main(["bench", "toy", "--json", str(tmp_path / "a.json"), *options]) == 0
    out = capsys.readouterr().out
    assert why in out and "counts, and not times" in out and "other" not in out
    assert list(row(out, "toy").values())[1:] == [
        "max 2d 3/2/1 on 10x3x10x10",
        "1 / 2",
        "1.00 / 1.05",
    ]
    assert row(out, "toy mode")["kernels"] == "not served" and "- small/toy mode: " in out
    stored = json.loads((tmp_path / "a.json").read_text())
    assert stored == {"format": 1, "counted": [counts.count(TOY), counts.count(mode)]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bench", "--counts", "--plot", "a.png"], "--plot draws times"),
        (["bench", "--device", "cuda", "models"], "models can only be timed"),
        (["bench", "--counts", "--json", "absent/a.json"], "cannot write"),
        (["demo", "--device", "cuda"], "(cpu), got 'cuda'"),
    ],
)
def test_what_cannot_be_counted_is_refused(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    out, err = capsys.readouterr()
    assert message in err and not out
