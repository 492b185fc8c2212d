"""The order and number of runs, on a clock that only the contenders move."""

import contextlib
import itertools

import pytest

from poolgpu._cli import timing


@pytest.fixture
def raced(clock, monkeypatch):
    """Races functions that take the given seconds. Gives the contenders and the order of calls.

    A dot in the order is a wait for idleness, with which each turn begins.
    """
    order = []
    monkeypatch.setattr(timing, "wait_until_idle", lambda: order.append("."))
    monkeypatch.setattr(timing, "ROUNDS", (3, 9))
    monkeypatch.setattr(timing, "WARM_UP", 0.02)
    monkeypatch.setattr(timing, "TIMED", 0.015)

    def contender(name, seconds):
        durations = itertools.cycle(seconds)

        def function():
            order.append(name)
            clock.now += next(durations)

        return timing.Contender(function)

    def race(fewest=1, most=None, **seconds):
        contenders = [contender(*item) for item in seconds.items()]
        timing.race(contenders, fewest, most)
        return contenders, "".join(order)

    return race


def test_turns_go_back_and_forth_and_an_outlier_does_not_count(raced):
    (a, b), order = raced(a=[0.025] * 5 + [5], b=[0.027])
    assert order == ".aa.bb" + ".bb.aa.aa.bb" * 4
    assert (a.seconds, b.seconds) == pytest.approx((0.025, 0.027))


def test_the_cold_calls_of_each_turn_do_not_count(raced):
    [a], _ = raced(a=[0.011, 0.011] + [0.004] * 4)
    assert a.samples == pytest.approx([0.004] * 9)


def test_slow_contenders_run_less_and_are_spread_out(raced):
    (_, b, c), order = raced(a=[0.025], b=[0.3], c=[20])
    assert order.replace(".aa", "a") == "a.b.c" + "aaaa.b" + "aaaa.b"
    assert (len(b.samples), c.samples) == (3, [pytest.approx(20)])


def test_a_brief_race_has_fewer_rounds(raced):
    [a], _ = raced(most=timing.BRIEF, a=[0.025])
    assert len(a.samples) == 5


def test_the_slowest_get_the_fewest_turns_asked_for_and_so_a_noise(raced):
    [a], _ = raced(fewest=5, a=[8, 9, 10, 11, 50])
    assert (a.seconds, a.noise) == pytest.approx((10, 0.1))


def test_entering_the_setting_is_not_timed(clock):
    @contextlib.contextmanager
    def setting():
        clock.now += 1
        yield

    def function():
        clock.now += 0.01

    assert timing.Contender(function, setting).turn() == pytest.approx([0.01])
