"""What a stored profile does to a user's calls, in any state that the file may be in."""

import json
import os
import random
import re
import sys
from pathlib import Path

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._cli import machine
from poolgpu._cli.main import main
from poolgpu._engines.webgpu import engine, profile_store
from poolgpu._engines.webgpu.costs import Speed
from poolgpu._engines.webgpu.device import get_device, planned_adapter
from poolgpu._engines.webgpu.profile import Identity, Profile, encode
from poolgpu.shaders._tuning import CHOICES, HARDWARE, SOFTWARE, table_for
from tests.profiles import as_a_new_process, profile
from tests.watch import watching

pytestmark = [pytest.mark.usefixtures("profile_file"), pytest.mark.filterwarnings("error")]

SAMPLE = Path(__file__).with_name("profile_format_1.json")
ODD = next(n for n in CHOICES["workgroup"] if n not in (SOFTWARE.workgroup, HARDWARE.workgroup))
FREE = Speed(0.0, 0.0, 0.0)


@pytest.fixture
def file(profile_file):
    return profile_file


def effects():
    """Whether the planner has the workgroup `ODD`, and whether routing has the speed `FREE`."""
    x = torch.empty(1, 4, 64, 64)
    with poolgpu.backend("auto"):
        is_free = poolgpu.explain(P.avg_pool2d, x, 3).backend == "webgpu"
    with poolgpu.backend("webgpu"), watching(dry=True) as runs:
        P.max_pool2d(x, 3)
    return dict(runs.passes[0].shader.parameters)["workgroup"] == ODD, is_free


def text(**changes):
    return json.dumps(json.loads(encode(profile(FREE, workgroup=ODD))) | changes, indent=1)


def info(capsys):
    """What `info` says of the profile, on one line."""
    assert main(["info"]) == 0
    return " ".join(capsys.readouterr().out.partition("Profile: ")[2].split("\n\n")[0].split())


def test_a_benchmark_records_the_profile_in_force(file):
    assert "profile" not in machine.describe()
    file.write_text(text())
    as_a_new_process()
    described = machine.describe()
    assert described["profile"] == json.loads(text())
    assert "profile is in force" in machine.summary(described)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_profile_steers_the_planner_and_the_routing(encoding, newline, file, capsys):
    file.write_text(text(note="a key of a later release"), encoding, newline=newline)
    assert effects() == (True, True)
    assert info(capsys).startswith(f"{file} - In force: workgroup={ODD}, the rates for routing -")


def test_a_process_keeps_the_profile_that_it_first_read(file):
    file.write_text(text())
    profile_store.possible_speeds()
    file.write_text(text(table={}, speed=None))
    assert effects() == (True, True)
    as_a_new_process()
    assert effects() == (False, False)


@pytest.mark.parametrize("field", ["name", "backend"])
def test_one_for_another_adapter_is_ignored(field, file, capsys):
    file.write_text(text(adapter=profile().adapter._asdict() | {field: "another"}))
    assert effects() == (False, False)
    assert "for another adapter" in info(capsys)


def test_one_outlives_an_update_of_the_driver(file, capsys):
    file.write_text(text(adapter=profile().adapter._asdict() | {"driver": "0.1"}))
    assert effects() == (True, True)
    assert "Measured with another driver" in info(capsys)


def test_one_that_an_earlier_release_stored_is_in_force(file, capsys):
    stored = json.loads(SAMPLE.read_text()) | {"adapter": profile().adapter._asdict()}
    file.write_text(json.dumps(stored))
    table = table_for(profile_store.tuned(get_device().limits, planned_adapter()))._asdict()
    gone = {"band", "far_columns", "far_pixels", "put_terms"}
    kept = {knob: value for knob, value in stored["table"].items() if knob not in gone}
    assert table == table_for(get_device().limits)._asdict() | kept
    assert profile_store.lookup(planned_adapter()).speed._asdict() == stored["speed"]
    in_force, defaults, dropped = re.split("At their defaults|Dropped", info(capsys))
    assert "min_steps=64" in in_force and "box_slots" in defaults
    assert set(re.findall(r"'(\w+)'", dropped)) == gone


def test_other_shaders_and_a_knob_that_is_gone_cost_nothing_else(file, capsys):
    speed = FREE._asdict() | {"a rate that is gone": 1}
    file.write_text(text(shaders="edited", table={"gone": 3, "workgroup": ODD}, speed=speed))
    assert effects() == (True, True)
    assert info(capsys).endswith("Dropped, as this release has no such knob: 'gone'")


def test_a_whole_number_may_be_written_as_a_float(file):
    file.write_text(text(format=1.0, table={"workgroup": float(ODD)}))
    assert effects() == (True, True)
    assert type(profile_store.lookup(planned_adapter()).table[0][1]) is int


@pytest.mark.parametrize("value", [0, -64, 48, 10**30, 4.5, "4", None, True, [4]])
def test_a_value_that_is_not_allowed_costs_only_its_knob(value, file, capsys):
    file.write_text(text(table={"across": value, "workgroup": ODD}))
    with pytest.warns(UserWarning, match="part of .*: across must be one of 1, 2, ") as caught:
        assert effects() == effects() == (True, True)
    assert len(caught) == 1
    said = info(capsys)
    assert "Dropped: across must be" in said and "across=" not in said


@pytest.mark.parametrize("rate", [-1, float("nan"), float("inf"), 10**400, "1", None, True])
def test_a_rate_that_is_not_allowed_costs_only_the_rates(rate, file, capsys):
    file.write_text(text(speed=FREE._asdict() | {"byte": rate}))
    with pytest.warns(UserWarning, match="part of .*: speed's byte must be a number from 0"):
        assert effects() == (True, False)
    assert "the rates for routing - Dropped: speed's byte" in info(capsys)


def _writing(content):
    return lambda file: file.write_bytes(content)


def _with(**changes):
    return lambda file: file.write_text(text(**changes))


DAMAGE = [
    (lambda file: None, "No such file"),
    (Path.mkdir, "not a regular file"),
    (os.mkfifo, "not a regular file"),
    (lambda file: file.symlink_to(file), "symbolic links"),
    (lambda file: file.write_text(text()[:-20]), "not JSON"),
    (lambda file: file.write_text(text() + " " * 2**20), "at most 1,048,576"),
    (_writing(b""), "not JSON"),
    (_writing(random.Random(0).randbytes(99)), "not JSON"),
    (_writing(b"[" * 100_000), "not JSON"),
    (_writing(b"[1]"), r"the whole must be an object, got \[1\]"),
    (_with(format=2), "format must be 1, got 2"),
    (_with(format=True), "format must be 1, got True"),
    (_with(adapter={"name": "a"}), "backend must be a string, got nothing"),
    (_with(table=[]), "table must be an object"),
]


@pytest.mark.parametrize(("damage", "cause"), DAMAGE)
def test_a_damaged_one_gets_one_warning_with_the_file_and_the_cause(damage, cause, file, capsys):
    damage(file)
    with pytest.warns(UserWarning, match=cause) as caught:
        assert effects() == effects() == (False, False)
    (warning,) = caught
    assert str(file) in str(warning.message)
    assert f"none, as {file} is ignored" in info(capsys)


def test_a_warning_turned_into_an_error_is_raised_once(file):
    file.write_text("{")
    with pytest.raises(UserWarning):
        effects()
    assert effects() == (False, False)


def test_none_uses_none(monkeypatch, capsys):
    monkeypatch.setenv("POOLGPU_PROFILE", "none")
    assert effects() == (False, False)
    assert "turns profiles off" in info(capsys)


@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache as Linux does")
def test_the_cache_holds_a_profile_for_each_adapter(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("POOLGPU_PROFILE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert effects() == (False, False) and "does not exist" in info(capsys)
    assert not list(tmp_path.iterdir())

    adapter = planned_adapter()
    own, other = map(profile_store.path_for, (adapter, adapter._replace(name="another")))
    assert own.parent == other.parent == tmp_path / "poolgpu" and own != other
    own.parent.mkdir()
    for path, name in (other, "another"), (own, adapter.name):
        path.write_text(text(adapter=profile().adapter._asdict() | {"name": name}))
        as_a_new_process()
        assert effects() == (path == own, path == own)


@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache as Linux does")
@pytest.mark.parametrize(
    "name", ["llvmpipe (LLVM {}, 256 bits)", "AMD Radeon RX 6800 (navi21, LLVM {}, 6.1.0-9-amd64)"]
)
def test_the_newest_is_found_when_an_update_changes_the_adapters_name(name, tmp_path, monkeypatch):
    monkeypatch.delenv("POOLGPU_PROFILE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "poolgpu").mkdir()

    def adapter(version, name=name):
        return planned_adapter()._replace(name=name.format(version), driver=version)

    for time, (version, across) in enumerate([("15.0.6", 2), ("19.1", 4), ("17.0.1", 8)]):
        path = profile_store.path_for(adapter(version))
        path.write_bytes(encode(Profile(Identity.of(adapter(version)), (("across", across),))))
        os.utime(path, (time, time))
    assert profile_store.lookup(adapter("23.1.1")).table == (("across", 8),)
    assert profile_store.lookup(adapter("15.0.6")).table == (("across", 2),)
    another = name.replace("256", "128").replace("6800", "6900")
    assert "does not exist" in profile_store.lookup(adapter("23.1.1", another))


def test_a_slow_profile_loads_no_driver_for_a_small_call(file, monkeypatch):
    file.write_bytes(encode(profile(Speed(1e9, 1.0, 1.0))))
    monkeypatch.setattr(engine, "planned_adapter", lambda: pytest.fail("a driver was loaded"))
    with poolgpu.backend("auto"):
        P.avg_pool2d(torch.ones(1, 4, 64, 64), 3)
