"""Of a peer's ways, the fastest that is right is the one that is timed."""

from collections import Counter

import pytest
import torch

from poolgpu._cli.bench.measuring.entrants import fastest

WANTED = [torch.ones(2, dtype=torch.float64)]


@pytest.fixture
def calls():
    return Counter()


@pytest.fixture
def way(clock, calls):
    def make(seconds, value=1.0):
        def step():
            calls[seconds] += 1
            clock.now += seconds
            return [torch.full((2,), value)]

        return lambda: step

    return make


def refuses():
    raise LookupError("no such kernel")


def test_the_fastest_right_way_wins(way):
    ways = {"slow": way(0.03), "wrong": way(0.001, 2.0), "absent": refuses, "fast": way(0.01)}
    contender, record = fastest(ways | {"slower": way(0.05)}, WANTED)
    assert record["way"] == "fast" and contender.turn() == pytest.approx([0.01])
    assert record["ways"]["slow"] == {"seconds": pytest.approx(0.03)}
    assert record["ways"]["wrong"]["missing"].startswith("wrong result")
    assert record["ways"]["absent"] == {"missing": "no such kernel"}


def test_a_way_that_takes_seconds_is_called_once(way, calls):
    fastest({"slow": way(4), "fast": way(0.01)}, WANTED)
    assert calls[4] == 1


def test_a_lone_way_is_checked_but_needs_no_trial(way, calls):
    assert fastest({"only": way(0.01)}, WANTED)[1] == {"way": "only"}
    assert calls[0.01] == 1


def test_if_no_way_works_the_first_gives_the_reason(way):
    assert fastest({"absent": refuses, "wrong": way(0.01, 2.0)}, WANTED) == ("no such kernel", {})
