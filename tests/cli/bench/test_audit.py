"""`bench audit`."""

import json
import math
from importlib.util import find_spec
from random import Random

import pytest
import torch

from poolgpu import functional as P
from poolgpu._cli.bench.audit import draw, measure, report
from poolgpu._cli.bench.reporting.figures import Row
from poolgpu._cli.main import main
from tests.cli.conftest import row, rows


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(measure, "CALLS", 14)
    monkeypatch.setattr(draw, "CELLS", (200, 2000))
    monkeypatch.setattr(draw, "BOXES", (4, 8))


def test_the_draws_cover_each_choice_and_size():
    random = Random(0)
    calls = [draw.drawn("max", random) for _ in range(300)]
    assert {(len(w.shape), w.dtype, w.layout) for w in calls} == {
        (rank + 2, dtype, layout)
        for rank in (1, 2, 3)
        for dtype in (torch.float32, torch.bfloat16)
        for layout in (torch.contiguous_format, torch.channels_last)
    }
    cells, channels = [math.prod(w.shape) for w in calls], [w.shape[1] for w in calls]
    assert min(cells) < 2e4 < 5e6 < max(cells) and min(channels) == 1 and max(channels) > 400


def test_a_seed_gives_the_same_calls_and_each_is_checked_and_timed(small, tmp_path, capsys):
    stored = []
    for seed in "5", "5", "6":
        assert main(["bench", "audit", "--seed", seed, "--json", str(tmp_path / "audit.json")]) == 0
        stored.append(json.loads((tmp_path / "audit.json").read_text()))
    first, again, other = ([entry["name"] for entry in each["workloads"]] for each in stored)
    assert first == again != other and stored[0]["seed"] == 5
    printed = capsys.readouterr().out
    assert row(printed, "all")["calls"] == "14" and "The audit's seed is 5." in printed
    assert ("RoI is left out" in printed) == (find_spec("torchvision") is None)


def test_a_wrong_result_fails_the_audit(small, monkeypatch, capsys):
    for rank in 1, 2, 3:
        monkeypatch.setattr(P, f"max_pool{rank}d", getattr(P, f"min_pool{rank}d"))
    assert main(["bench", "audit", "--seed", "0"]) == 1
    assert "wrong result" in capsys.readouterr().err


def test_a_call_loses_only_beyond_its_allowance():
    def timed(name, own, theirs):
        times = {"auto": {"seconds": own}, "peers": {"torch": {"seconds": theirs}}}
        return Row({"group": "max", "name": name, "times": {"forward": times}})

    text = report.report([timed("tiny", 40e-6, 10e-6), timed("slow", 4e-3, 1e-3)])
    assert row(text, "all")["geometric mean"].startswith("0.25x")
    assert [cells[0] for cells in rows(text.partition("lose\n")[2])][2:] == ["slow"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["small", "--seed", "1"], "--seed 1: only"), (["audit", "small"], "not another NAME")],
)
def test_options_that_do_not_go_together_are_refused(arguments, message, capsys):
    assert main(["bench", *arguments]) == 1
    assert message in capsys.readouterr().err
