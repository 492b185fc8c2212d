"""`scripts/check-gpu` leaves its one file, whatever its stages do."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from poolgpu._cli import info
from poolgpu._cli.bench import command as bench
from poolgpu._cli.bench.workloads.table import GROUPS
from poolgpu._cli.main import _parser
from poolgpu._cli.tune import command as tune
from tests.tools import gpu


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs stages, each given as (name, code, ends). Gives the exit status and the records."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()

    def run(*stages):
        for name, code, _ in stages:
            (tmp_path / f"{name}.py").write_text(f"import os, sys, time\n{code}")
        listed = [gpu.Stage(name, f"-S {name}.py {{file}}", ends) for name, _, ends in stages]
        monkeypatch.setattr(gpu, "STAGES", listed)
        status = gpu.main(["out/a.json"])
        (file,) = (tmp_path / "out").iterdir()
        return status, json.loads(file.read_text())["stages"]

    return run


def test_a_stage_that_hangs_or_crashes_costs_only_itself(check):
    status, stages = check(
        ("hangs", "time.sleep(1000)", 0.0005),
        ("late", "", 0.0005),
        ("crashes", "print('last words'); os.kill(os.getpid(), 9)", 1),
        ("bench", "open(sys.argv[1], 'w').write('[1]')", 1),
    )
    assert status == 1
    assert [s["status"] for s in stages.values()] == ["timed out", "not run", "failed", "passed"]
    assert stages["crashes"]["output"] == ["last words"] and stages["bench"]["data"] == [1]


def test_only_the_stages_after_tune_get_its_profile(check):
    show = "print(os.environ['POOLGPU_PROFILE'])"
    store = "open(os.environ['POOLGPU_PROFILE'], 'w').write('[2]')"
    status, stages = check(("before", show, 1), ("tune", store, 1), ("after", show, 1))
    assert status == 0 and stages["tune"]["data"] == [2]
    assert stages["before"]["output"] == ["none"]
    assert stages["after"]["output"][0].endswith("tune.json") and stages["after"]["is_tuned"]


def test_stages_import_the_checkout_before_the_users_own_path(check, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "theirs")
    _, stages = check(("paths", "print(os.environ['PYTHONPATH'])", 1))
    assert stages["paths"]["output"] == [f"{Path(__file__).resolve().parents[2]}{os.pathsep}theirs"]


def test_ctrl_c_leaves_the_file(check, monkeypatch):
    wait = subprocess.Popen.wait

    def interrupted(process, timeout):
        monkeypatch.setattr(subprocess.Popen, "wait", wait)
        raise KeyboardInterrupt

    monkeypatch.setattr(subprocess.Popen, "wait", interrupted)
    status, stages = check(("hangs", "time.sleep(1000)", 1), ("next", "", 1))
    assert status == 130
    assert [stage["status"] for stage in stages.values()] == ["interrupted", "not run"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent/a.json"], "cannot write absent/a.json"),
        (["."], "regular file"),
        (["a.json", "--minutes", "nan"], "--minutes must be above 0"),
        (["a.json", "--device", "cuda 1"], "--device must name a device"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        gpu.main(arguments)
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_with_a_device_each_group_is_timed_there(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "run", lambda stage, *rest: rest[-1].update(status=stage.arguments))
    gpu.main([str(tmp_path / "a.json"), "--device", "cpu"])
    stages = json.loads((tmp_path / "a.json").read_text())["stages"]
    parsed = [_parser().parse_args(each["status"].split()[2:]) for each in stages.values()]
    assert {"amp", "tiny"} <= {group for each in parsed for group in each.filters} <= set(GROUPS)
    assert all("--device cpu --json {file}" in each["status"] for each in stages.values())


def test_poolgpu_takes_the_stages_commands():
    commands = [stage.arguments.format(file="a", minutes=1).split() for stage in gpu.STAGES]
    parsed = [_parser().parse_args(words[2:]) for words in commands if words[1] == "poolgpu"]
    assert {each.run for each in parsed} == {info.run, tune.run, bench.run}
    assert all(set(each.filters) <= set(GROUPS) for each in parsed if each.run is bench.run)
