"""The stages of a run, and what it prints."""

import contextlib
from collections.abc import Sequence
from statistics import geometric_mean

from poolgpu._cli import files, machine, markdown
from poolgpu._cli.bench.measuring.check import WrongResultError
from poolgpu._cli.errors import CommandError
from poolgpu._cli.tune import probes, rates, stopwatch
from poolgpu._cli.tune.budget import Budget, OutOfTimeError
from poolgpu._cli.tune.probes import Case
from poolgpu._cli.tune.search import Search
from poolgpu._engines.webgpu import profile_store
from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.profile import Identity, Profile, Table, encode
from poolgpu.shaders._tuning import table_for

MINUTES = 10.0
_MOST_MINUTES = 24 * 60
_CELLS = {True: 1 << 21, False: 1 << 23}
"""The size of a case on a software adapter, and on a GPU."""
_SEARCH_ENDS, _GAINS_END = 0.75, 0.88
"""When these stages must end, as shares of the whole time. Routing has the rest."""


def run(minutes: float) -> None:
    """Starts from the profile in force. Prints the gains to stdout and the progress to stderr."""
    if not 0 < minutes <= _MOST_MINUTES:
        raise CommandError(
            f"--minutes must be above 0 and at most {_MOST_MINUTES}, got {minutes:g}"
        )
    device = get_device()
    path = profile_store.path_for(device.info)
    if path is None:
        raise CommandError("POOLGPU_PROFILE=none leaves nowhere to store a profile: unset it")
    with contextlib.suppress(OSError):  # `check_writable` then says what is wrong.
        path.parent.mkdir(parents=True, exist_ok=True)
    files.check_writable(path)
    print(machine.summary(machine.describe()), end="\n\n", flush=True)
    profile_store.hush()  # The file is about to be replaced.
    start = tuple(table_for(profile_store.tuned(device.limits, device.info))._asdict().items())
    earlier, cells = profile_store.lookup(device.info), _CELLS[device.limits.software]
    speed = None if isinstance(earlier, str) else earlier.speed

    with contextlib.closing(Budget(minutes)) as budget:
        budget.share = _SEARCH_ENDS
        search = Search(
            start, probes.cases(cells, "search"), probes.cases(cells, "confirm"), budget
        )
        search.run()
        budget.share = _GAINS_END
        table, cases = search.table, probes.cases(cells, "report")
        ratios = _ratios(cases, start, table, budget)
        if ratios and geometric_mean(ratios.values()) > 1:
            budget.say("The changes are dropped: together they are slower on fresh shapes.")
            table, ratios = start, dict.fromkeys(cases, 1.0)
        budget.share = 1
        routing = "There was no time to measure the routing between the engines."
        with stopwatch.using(table), contextlib.suppress(OutOfTimeError):
            fitted, gain = rates.measured(profile_store.speed_of(device.info), cells, budget)
            speed = fitted or speed
            routing = f"Gain from routing between the engines: {gain:.2f}x."

    # The file goes first, so that a closed pipe cannot cost the run.
    files.write(path, encode(Profile(Identity.of(device.info), table, speed)))
    print(_gains(cases, ratios), routing, sep="\n\n")
    if not search.is_finished:
        print("The search ran out of time. Another run goes on from this profile.")
    print(f"The profile is in {path}")


def _ratios(cases: Sequence[Case], start: Table, table: Table, budget: Budget) -> dict[Case, float]:
    """The time under `table` over that under `start`, for as many cases as there is time for."""
    ratios = {}
    try:
        for case in cases:
            if stopwatch.passes(case, start) == stopwatch.passes(case, table):
                ratios[case] = 1.0
                continue
            budget.spend("gains")
            ratios[case] = stopwatch.ratio(case, start, table)
    except OutOfTimeError:
        pass
    except WrongResultError as error:
        raise CommandError(f"no profile is stored, since {error}") from None
    return ratios


def _gains(cases: Sequence[Case], ratios: dict[Case, float]) -> str:
    rows = []
    for group in dict.fromkeys(case.probe.group for case in cases):
        own = [case for case in cases if case.probe.group == group]
        gains = [1 / ratios[case] for case in own if case in ratios]
        figures = [f"{of(gains):.2f}x" if gains else "" for of in (geometric_mean, min, max)]
        rows.append([group, f"{len(gains)} of {len(own)}", *figures])
    return markdown.table(["group", "cases", "gain in the shaders", "least", "most"], rows)
