"""`info`, `demo` and `bench` as a user meets them, and the ways in which they end."""

import json
import os
import re
import stat
import sys
from dataclasses import replace

import pytest
import torch

import poolgpu
from poolgpu._cli import demo, files, machine
from poolgpu._cli.bench import reporting
from poolgpu._cli.bench.measuring import floors, memory
from poolgpu._cli.errors import CommandError
from poolgpu._cli.main import main
from poolgpu._engines.webgpu.device import device, install_command, list_adapters
from tests.cli.conftest import TOY, TOY_MODEL, row
from tests.processes import python


def test_info_lists_every_adapter_and_the_limits(capsys):
    assert main(["info"]) == 0
    out = capsys.readouterr().out
    assert f"poolgpu {poolgpu.__version__}," in out
    assert all(adapter.name in out for adapter in list_adapters())
    assert f"In use: {poolgpu.adapter_info().number}" in out
    assert f"{device.get_device().limits.binding_bytes >> 20} MiB" in out
    assert ("software adapter" in out) == (poolgpu.adapter_info().kind == "software")


@pytest.mark.parametrize("command", ["info", "demo"])
def test_no_adapter_gives_the_install_command(command, no_adapter, capsys):
    assert main([command]) == 1
    assert install_command() in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:poolgpu is computing with torch ops")
def test_with_no_adapter_bench_times_all_but_the_shaders(no_adapter, tmp_path, capsys):
    assert main(["bench", "tiny", "--plot", str(tmp_path / "a.svg")]) == 0
    out = capsys.readouterr().out
    assert install_command() in out and "Failures" not in out
    cells = row(out, "call overhead")
    assert cells["shaders"] == "missing"
    assert all(re.fullmatch(r"[\d.]+ / [\d.]+", cells[who]) for who in ("auto", "tensor ops"))
    assert "with no adapter" in (tmp_path / "a.svg").read_text()


def test_bench_refuses_a_mistyped_adapter(monkeypatch, capsys):
    monkeypatch.setenv("POOLGPU_ADAPTER", "no such thing")
    monkeypatch.setattr(device, "_device", None)
    assert main(["bench", "tiny"]) == 1
    assert "POOLGPU_ADAPTER" in capsys.readouterr().err


def test_a_mistyped_adapter_lists_the_choices_without_a_traceback():
    code = """if True:
        import pytest, runpy, sys
        sys.argv[1:] = ["info"]
        with pytest.raises(SystemExit, match="^1$"):
            runpy.run_module("poolgpu", run_name="__main__")
    """
    err = python(code, POOLGPU_ADAPTER="no such thing").stderr
    assert "POOLGPU_ADAPTER" in err and list_adapters()[0].name in err
    assert "Traceback" not in err


@pytest.mark.parametrize("arguments", [[], ["train"], ["demo", "x"], ["bench", "--js", "a"]])
def test_bad_usage_exits_with_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: python -m poolgpu" in capsys.readouterr().err


def test_the_demo_learns_and_shows_tuned_shaders(monkeypatch, capsys):
    monkeypatch.setattr(demo, "STEPS", 10)
    monkeypatch.setattr(demo, "SIDE", 32)
    with poolgpu.backend("torch"):  # The demo must not depend on the setting.
        assert main(["demo"]) == 0
    out = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"^ *\d+ +(\d\.\d+) +\d\.\d+$", out, re.M)]
    assert losses[-1] < 0.5 * losses[0]
    with poolgpu.backend("webgpu"):
        shaders = poolgpu.explain(poolgpu.nn.MaxPool2d(3, 2, 1), torch.empty(32, 8, 32, 32)).shaders
        general = poolgpu.explain(poolgpu.nn.MaxPool2d(3, 2, 1), torch.empty(1, 1, 4, 4)).shaders
    assert shaders != general
    assert all(float(row(out, "stem")[who]) > 0 for who in ("shaders", "default", "torch"))
    assert re.search(r"A step, in ms: shaders [\d.]+, default [\d.]+, torch [\d.]+\.", out)
    assert re.search(rf"\| stem .*\| {re.escape(', '.join(shaders))} +\|", out)


def test_the_demo_fails_if_poolgpu_disagrees_with_torch(monkeypatch, capsys):
    monkeypatch.setattr(demo, "STEPS", 3)
    monkeypatch.setattr(demo, "SIDE", 32)
    monkeypatch.setattr(poolgpu.nn.AvgPool2d, "forward", lambda _, x: x[..., ::2, ::2].neg())
    assert main(["demo"]) == 1
    assert "disagree" in capsys.readouterr().err


def test_bench_prints_tables_and_writes_both_files(tmp_path, capsys):
    figures, picture = tmp_path / "figures.json", tmp_path / "picture.png"
    with poolgpu.backend("torch"):  # Kernel time would be 0 if the benchmark obeyed this.
        assert main(["bench", "tiny", "--json", str(figures), "--plot", str(picture)]) == 0
    out, err = capsys.readouterr()
    assert "[1/1] tiny/call overhead" in err
    assert poolgpu.adapter_info().name in out and "| call overhead |" in out
    assert ("software adapter" in out) == (poolgpu.adapter_info().kind == "software")

    results = json.loads(figures.read_text())
    assert results["format"] == 1 and not results["keeps_freed_memory"]
    assert results["adapter"]["name"] == poolgpu.adapter_info().name
    assert results["versions"]["torch"] == torch.__version__
    [entry] = results["workloads"]
    assert entry["baseline"]["name"] == "empty round trip"
    forward = entry["times"]["forward"]
    assert forward["poolgpu"]["kernel_seconds"] > 0 and forward["baseline"]["seconds"] > 0
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert sorted(tmp_path.iterdir()) == [figures, picture]


def test_the_allocator_is_left_alone_unless_asked(only, monkeypatch, capsys):
    only(TOY_MODEL)
    assert main(["bench", "--keep-memory"]) == 0
    assert "malloc" in capsys.readouterr().out
    monkeypatch.setattr(memory, "keep_freed_memory", lambda: pytest.fail("malloc was set"))
    assert main(["bench"]) == 0
    assert "malloc" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], r"(?s)matches 'nothing'.*small: VGG; .*cliffs: "),
        (["VGG", "nothing"], "matches 'nothing'"),
        (["--json", "absent/a.json"], "cannot write absent/a.json: No such file"),
        (["--json", "."], r"cannot write \.: Is a directory"),
        (["--json", "a.json", "--plot", "absent/a.png"], "cannot write absent/a.png"),
        (["--plot", "a.docx"], "the formats are .*png.*svg"),
        (["--json", "a.png", "--plot", "./a.png"], "both name a.png"),
    ],
)
def test_bad_bench_arguments_are_refused_before_any_work(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "describe", lambda **_: pytest.fail("the run began"))
    assert main(["bench", *arguments]) == 1
    assert re.search(message, capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_a_plot_without_matplotlib_is_refused_before_any_work(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    monkeypatch.delitem(sys.modules, "poolgpu._cli.bench.reporting.plot", raising=False)
    monkeypatch.delattr(reporting, "plot", raising=False)
    monkeypatch.setattr(machine, "describe", lambda **_: pytest.fail("the run began"))
    assert main(["bench", "--plot", str(tmp_path / "a.png")]) == 1
    assert "pip install matplotlib" in capsys.readouterr().err


def test_ctrl_c_ends_a_run_and_leaves_the_old_file(only, tmp_path, capsys):
    def interrupted(x):
        raise KeyboardInterrupt

    # In a peer, whose other errors are all caught.
    only(replace(TOY, call=replace(TOY.call, rewrites={"interrupted": interrupted})))
    figures = tmp_path / "figures.json"
    figures.write_text("old")
    assert main(["bench", "--json", str(figures)]) == 130
    assert capsys.readouterr().err.endswith("poolgpu: interrupted\n")
    assert list(tmp_path.iterdir()) == [figures] and figures.read_text() == "old"


def test_the_report_is_printed_even_if_the_file_fails_at_the_end(
    only, tmp_path, monkeypatch, capsys
):
    only(TOY)
    folder = tmp_path / "gone"
    folder.mkdir()
    monkeypatch.setattr(floors, "copy_bandwidth", lambda: folder.rmdir() or 1e9)
    assert main(["bench", "--json", str(folder / "a.json")]) == 1
    out, err = capsys.readouterr()
    assert "| toy " in out and "cannot write" in err


def test_a_write_that_fails_halfway_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        path.write_text("ne")
        raise OSError(28, "No space left on device")

    path = tmp_path / "a.json"
    path.write_text("old")
    monkeypatch.setattr(type(path), "write_bytes", fill_the_disk)
    with pytest.raises(CommandError, match="No space left"):
        files.write(path, b"new")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_links_and_pipes_are_written_through(tmp_path):
    link, pipe = tmp_path / "link", tmp_path / "pipe"
    link.symlink_to(tmp_path / "target")
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for path in (link, pipe):
            files.check_writable(path)
            files.write(path, b"new")
        assert reader.read() == (tmp_path / "target").read_bytes() == b"new"
    assert link.is_symlink() and stat.S_ISFIFO(pipe.stat().st_mode)
