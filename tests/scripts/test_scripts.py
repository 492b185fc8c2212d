"""The scripts on a pretended Linux, macOS and Git Bash, with a stand-in for Python and pip.

The `PATH` holds only tools that all three have. That cannot show a difference between two builds
of one tool, nor how Git Bash translates paths.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FILES = [path for path in (ROOT / ".ci/run", *sorted(ROOT.glob("scripts/*"))) if path.is_file()]
SCRIPTS = [path for path in FILES if re.match(rb".*bash\n", path.read_bytes())]
TOOLS = "awk bash cat cksum cp diff dirname find grep mkdir mktemp rm sort xargs"
# For each system: what `uname` says, a venv's programs and packages, and the name of its Python.
SYSTEMS = {
    "Linux": ("Linux", "bin", "lib/python3.11/site-packages", "python3"),
    "macOS": ("Darwin", "bin", "lib/python3.12/site-packages", "python3.12"),
    "Git Bash": ("MINGW64_NT-10.0-22631", "Scripts", "Lib/site-packages", "py"),
}
ELSEWHERE = ["macOS", "Git Bash"]

# It logs its arguments. As on Windows, a line that it prints ends in a carriage return.
PYTHON = r"""#!/bin/sh
echo "${0##*/} $*" >>"$LOG"
for last; do :; done
case "$*" in
    "-m venv"*)
        mkdir -p "$last/$BIN" "$last/$SITE/poolgpu"
        cp "$CLONE"/poolgpu/* "$last/$SITE/poolgpu"
        for name in python ruff clang-format mypy lint-imports; do
            cp "$STAND_IN" "$last/$BIN/$name"
        done ;;
    "-m build"*) mkdir dist && : >dist/a.whl && : >dist/a.tar.gz ;;
    "-m pip list") printf 'torch 2.11.0\r\n' ;;
    *list_adapters*'end="")') printf %s "$ADAPTER" ;;
    *list_adapters*) printf '%s\r\n' "$ADAPTER" ;;
esac
"""


@pytest.fixture
def run(system, tmp_path):
    """Runs a script of a clone whose path has a space. Gives the process and Python's log."""
    clone, tools, log = tmp_path / "my clone", tmp_path / "tools", tmp_path / "log"
    for folder in ("scripts", ".ci"):
        shutil.copytree(ROOT / folder, clone / folder)
    for path in [*ROOT.glob("tests/**/test_*.py"), ROOT / "setup.cfg", ROOT / "poolgpu/py.typed"]:
        (empty := clone / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        empty.touch()
    tools.mkdir()
    uname, programs, site, python = SYSTEMS[system]
    # The usual name fails, as macOS's old Python and Windows' link to its store do.
    made = {"uname": f"#!/bin/sh\necho {uname}", "python3": "#!/bin/sh\nexit 1", python: PYTHON}
    made |= {name: f'#!/bin/sh\nexec "{shutil.which(name)}" "$@"' for name in TOOLS.split()}
    for name, text in made.items():
        (tools / name).write_text(text, newline="\n")
        (tools / name).chmod(0o755)
    environment = {"PATH": tools, "HOME": tmp_path, "TMPDIR": tmp_path, "LOG": log, "CLONE": clone}
    environment |= {"BIN": programs, "SITE": site, "STAND_IN": tools / python, "ADAPTER": "True"}

    def script(name, *arguments, **more):
        log.write_text("")
        command = [shutil.which("bash"), clone / name, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment | more, capture_output=True, text=True
        )
        return done, log.read_text()

    return script


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_first_script_installs_and_the_next_does_not(run):
    done, log = run("scripts/test")
    assert done.returncode == 0, done.stderr
    assert "-m venv" in log and "--editable .[dev]" in log and "python -m pytest" in log
    done, log = run("scripts/run", "ruff", "a b")
    assert done.returncode == 0 and "pip install" not in log and log.endswith("ruff a b\n")
    assert run("scripts/demo")[1].endswith("python -m poolgpu demo\n")


@pytest.mark.parametrize("system", ["Git Bash"])
def test_python_may_be_named_by_a_path_with_a_space(run, tmp_path):
    python = shutil.copy(tmp_path / "tools/py", tmp_path / "my python")
    assert "my python -m venv" in run("scripts/demo", PYTHON=python)[1]
    assert re.search(r"py .*tools/gpu.py a.json\n$", run("scripts/check-gpu", "a.json")[1])
    done, _ = run("scripts/check-gpu", "a.json", PYTHON="python3")
    assert done.returncode == 1 and "Python 3.11 or later is needed" in done.stderr


@pytest.mark.parametrize("system", ELSEWHERE)
def test_with_no_adapter_only_linux_installs_a_driver(run):
    done, log = run("scripts/demo", ADAPTER="False")
    assert done.returncode == 1 and "install_command" not in log
    assert "found no Vulkan, Metal or Direct3D 12 adapter" in done.stderr


@pytest.mark.parametrize("system", ELSEWHERE)
def test_ci_runs_all_but_the_other_driver(run):
    done, log = run(".ci/run")
    assert done.returncode == 0, done.stderr
    assert "leaving out the sweep" in done.stderr and "worksteal -q\n" in log
    assert all(step in log for step in ("lint-imports", "mypy", "dist/a.whl", "poolgpu demo"))


@pytest.mark.parametrize("system", ELSEWHERE)
@pytest.mark.parametrize("name", ["scripts/check-driver", "scripts/check-proxies"])
def test_a_script_for_linux_says_so_at_once(run, name):
    done, log = run(name, "swiftshader")
    assert (done.returncode, log) == (2, "")
    assert re.fullmatch(f"poolgpu: {name} runs only on Linux.*\n", done.stderr)


@pytest.mark.parametrize("system", ["Git Bash"])
def test_check_torch_runs_every_test_that_needs_torchvision(run):
    done, log = run("scripts/check-torch", "2.11.0")
    assert done.returncode == 0, done.stderr
    chosen = {ROOT / word for word in log.split() if word.startswith("tests/")}
    tests = set(ROOT.glob("tests/**/test_*.py"))
    needs_it = re.compile(r'importorskip\(\s*"torchvision')
    assert set() < {path for path in tests if needs_it.search(path.read_text())} < chosen < tests
    assert {"test_opengl", "test_threads", "test_results"} < {path.stem for path in chosen}


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.name)
def test_a_script_has_nothing_that_bash_3_lacks(path):
    newer = (
        r"\b(mapfile|readarray|coproc)\b|\b(declare|local) -\w*[Angl]|wait -n|\[\[ -v|&>>|\|&|;;?&"
        r"|\$\{\w+(,|\^|@|\[-)|globstar|lastpipe"
    )
    assert not re.search(newer, path.read_text())
