"""What a stored profile does to a user's calls, in any state that the file may be in."""

import json
import os
import random
import shutil
import sys
from pathlib import Path

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._cli import machine
from poolgpu._cli.main import main
from poolgpu._ops import routing
from poolgpu._webgpu import profile as stored_form
from poolgpu._webgpu import profile_store
from poolgpu._webgpu.device import planned_adapter
from poolgpu._webgpu.profile import Identity, decode, encode, generation
from poolgpu._webgpu.speeds import Speed
from poolgpu.shaders._tuning import CHOICES, HARDWARE, SOFTWARE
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
    assert main(["info"]) == 0
    return next(line for line in capsys.readouterr().out.splitlines() if "Profile" in line)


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
    assert info(capsys) == f"Profile: {file}"


def test_a_process_keeps_the_profile_that_it_first_read(file):
    file.write_text(text())
    profile_store.possible_speeds()
    file.write_text(text(table={}, speed=None))
    assert effects() == (True, True)
    as_a_new_process()
    assert effects() == (False, False)


@pytest.mark.parametrize("field", Identity._fields)
def test_one_for_another_adapter_or_driver_is_ignored(field, file, capsys):
    file.write_text(text(adapter=profile().adapter._asdict() | {field: "another"}))
    assert effects() == (False, False)
    assert "for another adapter or driver" in info(capsys)


def test_the_first_format_opens_and_its_generation_is_ignored(file, capsys):
    sample = json.loads(SAMPLE.read_text())
    assert decode(SAMPLE.read_bytes()).adapter.backend == "Vulkan"
    sample["adapter"] = profile().adapter._asdict()
    sample["table"] |= {"workgroup": ODD, "a knob that has gone": 3}
    file.write_text(json.dumps(sample))
    assert effects() == (False, False)
    assert "another version" in info(capsys)


def test_the_first_formats_figures_are_read(monkeypatch):
    sample = json.loads(SAMPLE.read_text())
    monkeypatch.setattr(stored_form, "generation", lambda: sample["shaders"])
    monkeypatch.setattr(stored_form, "CHOICES", {k: (v,) for k, v in sample["table"].items()})
    found = decode(SAMPLE.read_bytes())
    assert dict(found.table)["min_steps"] == 64 and found.speed.byte == 0.22


def test_the_generation_follows_every_source_of_the_shaders(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(poolgpu.__file__).with_name("shaders"), tmp_path / "shaders")
    seen = [generation()]
    monkeypatch.setattr(stored_form.resources, "files", lambda _: folder)
    assert generation.__wrapped__() == seen[0]
    for source in folder / "_tuning.py", next(folder.glob("*/*.wgsl")):
        source.write_bytes(source.read_bytes() + b"\n")
        assert generation.__wrapped__() not in seen
        seen.append(generation.__wrapped__())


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
    (_with(shaders=5), "shaders must be a string, got 5"),
    (_with(table=[]), "table must be an object"),
    (_with(table={"workgrop": 64}), "a knob must be one of workgroup, .* got 'workgrop'"),
    *[
        (_with(table={"workgroup": value}), r"workgroup must be one of \d+, ")
        for value in (0, -64, 48, 10**30, 64.0, "64", None, [64])
    ],
    (_with(speed=1), "speed must be an object"),
    *[
        (_with(speed=FREE._asdict() | {"byte": value}), "byte must be a number from 0")
        for value in (-1, float("nan"), float("inf"), 10**400, "1", None, True)
    ],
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
    for path, expected in (other, False), (own, True):
        path.write_text(text())
        as_a_new_process()
        assert effects() == (expected, expected)


def test_a_slow_profile_loads_no_driver_for_a_small_call(file, monkeypatch):
    file.write_bytes(encode(profile(Speed(1e9, 1.0, 1.0))))
    monkeypatch.setattr(routing, "planned_adapter", lambda: pytest.fail("a driver was loaded"))
    with poolgpu.backend("auto"):
        P.avg_pool2d(torch.ones(1, 4, 64, 64), 3)
