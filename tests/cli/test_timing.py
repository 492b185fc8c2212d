"""The order and number of runs, on a clock that only the contenders move."""

import itertools
from types import SimpleNamespace

import pytest

from poolgpu._cli import timing


@pytest.fixture
def raced(monkeypatch):
    """Races functions that take the given seconds. Gives the contenders and the order of calls."""
    now, order = [0.0], []
    clock = SimpleNamespace(perf_counter=lambda: now[0], process_time=float, sleep=float)
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(timing, "ROUNDS", (9, 41))
    monkeypatch.setattr(timing, "SECONDS_EACH", 0.4)

    def contender(name, seconds):
        durations = itertools.cycle(seconds)

        def function():
            order.append(name)
            now[0] += next(durations)

        return timing.Contender(function)

    def race(**seconds):
        contenders = [contender(*item) for item in seconds.items()]
        timing.race(contenders)
        return contenders, "".join(order)

    return race


def test_contenders_take_turns_and_an_outlier_does_not_count(raced):
    (a, b), order = raced(a=[0.01] * 5 + [5], b=[0.043])
    assert order == "ab" * 10
    assert (a.seconds, b.seconds) == pytest.approx((0.01, 0.043), rel=1e-6)


def test_slow_contenders_run_less_and_are_spread_out(raced):
    (_, b, c), order = raced(a=[0.01], b=[0.3], c=[20])
    assert order == "abc" + "aab" + "aaab" + "aaab" + "a"
    assert (len(b.samples), c.samples) == (3, [pytest.approx(20)])


def test_quick_calls_are_timed_in_batches(raced):
    [a], order = raced(a=[0.0007])
    assert len(order) == 1 + 41 * 4
    assert a.seconds == pytest.approx(0.0007)
