"""`tune`. Times are made up where a test needs them, and results are always real."""

import itertools
import json
import math
import random

import pytest

from poolgpu._cli.bench.measuring.check import WrongResultError
from poolgpu._cli.main import main
from poolgpu._cli.tune import budget, command, probes, rates, search, stopwatch
from poolgpu._engines.registry import TENSOR_OPS
from poolgpu._engines.webgpu import transfer
from poolgpu._engines.webgpu.costs import Speed
from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.profile import decode, encode
from poolgpu._errors import DeviceError
from poolgpu.shaders._tuning import CHOICES, HARDWARE, SOFTWARE, table_for
from tests.cli.conftest import row
from tests.profiles import as_a_new_process, profile
from tests.watch import FULL, limited

CELLS = 1 << 16
WORKGROUPS = CHOICES["workgroup"]


def table(tuning, **knobs):
    return tuple(tuning._replace(**knobs)._asdict().items())


# The search, on made-up adapters


@pytest.fixture
def searched(monkeypatch):
    """Searches two knobs, where `seconds(case, a, b)` is the time. Cases from 100 on confirm."""
    monkeypatch.setattr(search, "CHOICES", {"a": (1, 2, 3, 4, 5), "b": (1, 2, 3)})
    monkeypatch.setattr(stopwatch, "passes", lambda case, table: table)

    def run(seconds, a=1, b=1):
        def ratio(case, old, new):
            return seconds(case, **dict(new)) / seconds(case, **dict(old))

        monkeypatch.setattr(stopwatch, "ratio", ratio)
        found = search.Search((("a", a), ("b", b)), range(12), range(100, 112), budget.Budget(10))
        found.run()
        assert found.is_finished
        return tuple(dict(found.table).values())

    return run


@pytest.mark.parametrize("start", [(1, 1), (5, 3), (4, 2)])
def test_the_search_finds_the_best_values_from_either_side(start, searched):
    assert searched(lambda case, a, b: 1 + abs(a - 4) + abs(b - 2), *start) == (4, 2)


def test_the_search_crosses_a_plateau_and_returns_to_a_knob(searched):
    assert searched(lambda case, a, b: 4 - (b == 3) * (1 + (a == 5))) == (5, 3)


def test_a_win_that_only_later_cases_show_is_found(searched):
    assert searched(lambda case, a, b: 1 if b == 2 and case % 100 > 5 else 2) == (1, 2)


@pytest.mark.parametrize(
    "ratio",
    [
        pytest.param(lambda case: 0.5 if case < 100 else 1, id="not on other shapes"),
        pytest.param(lambda case: 0.98, id="within the noise"),
        pytest.param(lambda case: 1.2 if case == 111 else 0.9, id="at one case's cost"),
    ],
)
def test_a_doubtful_win_is_not_kept(ratio, searched):
    assert searched(lambda case, a, b: ratio(case) if a > 1 else 1) == (1, 1)


@pytest.mark.parametrize("error", [WrongResultError, DeviceError])
def test_a_value_that_fails_once_is_ruled_out(error, searched, capsys):
    def seconds(case, a, b):
        if (case, a, b) == (103, 5, 1):
            raise error("it is off")
        return 1 / a / b

    assert searched(seconds) == (4, 3)
    assert capsys.readouterr().err.count("a = 5 is ruled out") == 1


# The probes and the stopwatch


def test_each_knob_moves_some_case():
    cases, idle = probes.cases(1 << 21, "search"), set(CHOICES)
    for tuning in SOFTWARE, HARDWARE:
        stopwatch.passes.cache_clear()
        with limited(software=tuning is SOFTWARE):
            for knob in list(idle):
                assert getattr(tuning, knob) in CHOICES[knob]
                if any(
                    stopwatch.passes(case, table(tuning, **{knob: value}))
                    != stopwatch.passes(case, table(tuning))
                    for value, case in itertools.product(CHOICES[knob], cases)
                ):
                    idle.remove(knob)
    stopwatch.passes.cache_clear()
    assert not idle, "these knobs need a probe"


@pytest.mark.parametrize("cells", command._CELLS.values())
def test_each_purpose_has_shapes_of_its_own(cells):
    for probe in probes.PROBES + probes.ROUTED:
        assert len({probe.shape(cells, purpose) for purpose in probes.STRETCHES}) == 3, probe.name


def test_any_mix_of_values_gives_right_results():
    """The search tries such mixes, and a profile may hold one. Each case gets another."""
    rng = random.Random(0)
    for case in probes.cases(CELLS, "confirm")[:: 1 if FULL else 9]:
        mix = tuple((knob, rng.choice((each[0], each[-1]))) for knob, each in CHOICES.items())
        stopwatch._checked(case, case.record(TENSOR_OPS.run), mix)


def test_a_candidate_that_computes_nothing_is_caught_before_it_is_timed(monkeypatch):
    case, record = probes.cases(CELLS, "search")[0], transfer.record
    old, new = (table(SOFTWARE, workgroup=size) for size in WORKGROUPS[:2])
    assert 0 < stopwatch.ratio(case, old, old) < math.inf

    def idle_under_new(job, problem, plan, buffers):
        is_new = get_device().limits.tuned == new
        return record(job, problem, plan._replace(passes=()) if is_new else plan, buffers)

    monkeypatch.setattr(transfer, "record", idle_under_new)
    monkeypatch.setattr(get_device(), "poison", False)
    monkeypatch.setattr(stopwatch._Replay, "seconds", lambda *_: pytest.fail("it was timed"))
    with pytest.raises(WrongResultError, match=r"max_pool2d.* differs"):
        stopwatch.ratio(case, old, new)
    assert not get_device().limits.tuned and not get_device().poison


def test_the_ratio_is_the_new_time_over_the_old(monkeypatch):
    replays = iter([_Steady(0.002), _Steady(0.001)])
    monkeypatch.setattr(stopwatch, "_checked", lambda *_: next(replays))
    assert stopwatch.ratio(probes.cases(CELLS, "search")[0], (), ()) == pytest.approx(0.5)


class _Steady:
    def __init__(self, each):
        self.seconds = lambda repeats: each * repeats


# Routing


def _samples(true):
    sizes = itertools.product((1e4, 1e6, 1e8), (1, 30))
    estimates = [lambda s, n=n, k=k: (s.call + s.byte * n + s.load * n * k) / n for n, k in sizes]
    return [rates.Sample(estimate(true), estimate) for estimate in estimates]


def test_the_fit_finds_the_rates_and_none_below_0():
    assert rates.fit(_samples(Speed(2e5, 0.3, 0.02))) == pytest.approx((2e5, 0.3, 0.02))
    fitted = rates.fit(_samples(Speed(2e5, 0.3, -0.001)))
    assert fitted.load == 0 and fitted.byte == pytest.approx(0.3, rel=0.1)


def test_new_rates_are_kept_only_if_they_choose_better_on_other_shapes(monkeypatch):
    slow, fast = Speed(1e6, 2.0, 1.0), Speed(1e3, 0.1, 0.01)
    truth = {"search": fast, "confirm": fast}
    monkeypatch.setattr(rates, "_samples", lambda cells, purpose, _: _samples(truth[purpose]))
    fitted, gain = rates.measured(slow, CELLS, None)
    assert fitted == pytest.approx(fast) and gain > 2
    truth["confirm"] = slow
    assert rates.measured(slow, CELLS, None) == (None, 1)


# The command


@pytest.fixture
def file(profile_file, monkeypatch):
    """The profile of a short run: one probe and one knob, of which the smallest value is best."""
    monkeypatch.setattr(command, "_CELLS", dict.fromkeys((True, False), CELLS))
    monkeypatch.setattr(probes, "PROBES", probes.PROBES[2:3])
    monkeypatch.setattr(rates, "ROUTED", probes.PROBES)
    monkeypatch.setattr(search, "CHOICES", {"workgroup": WORKGROUPS})
    monkeypatch.setattr(
        stopwatch, "ratio", lambda _, old, new: dict(new)["workgroup"] / dict(old)["workgroup"]
    )
    return profile_file


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("earlier", [None, b"{"])
def test_a_run_stores_what_it_found_and_prints_the_gain(earlier, file, capsys):
    if earlier:
        file.write_bytes(earlier)
    assert main(["tune"]) == 0
    out, start = capsys.readouterr().out, table_for(get_device().limits)
    assert row(out, "small")["gain in the shaders"] == f"{start.workgroup / WORKGROUPS[0]:.2f}x"
    assert "Gain from routing" in out and str(file) in out
    assert json.loads(file.read_text())["format"] == 1
    assert decode(file.read_bytes()).table == table(start, workgroup=WORKGROUPS[0])
    assert list(file.parent.iterdir()) == [file]
    as_a_new_process()
    assert main(["info"]) == 0 and f"Profile: {file}" in capsys.readouterr().out


def test_a_run_with_no_time_keeps_the_profile_that_it_started_from(file, capsys):
    earlier = profile(Speed(1.0, 2.0, 3.0), **HARDWARE._replace(workgroup=WORKGROUPS[-1])._asdict())
    file.write_bytes(encode(earlier))
    assert main(["tune", "--minutes", "1e-12"]) == 0
    assert "ran out of time" in capsys.readouterr().out
    assert decode(file.read_bytes()) == earlier


def _on_fresh_shapes(monkeypatch, outcome):
    fresh, ratio = probes.cases(CELLS, "report"), stopwatch.ratio
    monkeypatch.setattr(
        stopwatch, "ratio", lambda case, *both: outcome() if case in fresh else ratio(case, *both)
    )


def test_changes_that_lose_on_fresh_shapes_are_dropped(file, monkeypatch, capsys):
    _on_fresh_shapes(monkeypatch, lambda: 1.1)
    assert main(["tune"]) == 0
    assert "dropped" in capsys.readouterr().err
    assert decode(file.read_bytes()).table == table(table_for(get_device().limits))


def test_confirmed_changes_are_kept_if_there_is_no_time_to_report_them(file, monkeypatch, capsys):
    monkeypatch.setattr(command, "_GAINS_END", 0)
    assert main(["tune"]) == 0
    assert row(capsys.readouterr().out, "small")["cases"] == "0 of 2"
    assert dict(decode(file.read_bytes()).table)["workgroup"] == WORKGROUPS[0]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (WrongResultError, 1)])
def test_ctrl_c_or_a_wrong_result_leaves_the_earlier_profile(error, status, file, monkeypatch):
    def fail():
        raise error

    file.write_bytes(earlier := encode(profile()))
    _on_fresh_shapes(monkeypatch, fail)
    assert main(["tune"]) == status
    assert list(file.parent.iterdir()) == [file] and file.read_bytes() == earlier


@pytest.mark.parametrize(
    ("minutes", "named", "message"),
    [
        *[(n, "a.json", f"at most 1440, got {n}") for n in ("0", "-1", "nan", "inf")],
        ("1", "none", "POOLGPU_PROFILE=none leaves nowhere"),
        ("1", ".", "cannot write .: Is a directory"),
        ("1", f"{__file__}/a.json", "Not a directory"),
    ],
)
def test_bad_input_is_refused_before_any_work(minutes, named, message, file, monkeypatch, capsys):
    monkeypatch.chdir(file.parent)
    monkeypatch.setenv("POOLGPU_PROFILE", named)
    monkeypatch.setattr(command, "Budget", lambda _: pytest.fail("the run began"))
    assert main(["tune", "--minutes", minutes]) == 1
    assert message in capsys.readouterr().err
    assert not list(file.parent.iterdir())
