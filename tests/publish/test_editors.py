"""An editor shows each public name's own signature and docstring.

mypy checks the types of calls, in `typed_calls.py`.
"""

import inspect
from pathlib import Path

import jedi
import pytest

import poolgpu
import poolgpu.testing
from tests.tools import stubs

each_stub = pytest.mark.parametrize("package", stubs.PACKAGES, ids=lambda each: each.__name__)


@each_stub
def test_the_stub_is_current(package):
    is_current = stubs.path_of(package).read_text(encoding="utf-8") == stubs.stub(package)
    assert is_current, "run `python -m tests.tools.stubs`"


def hovered(package):
    """Each public callable as code, with what it is at run time."""
    for name in package.__all__:
        if callable(thing := getattr(package, name)):
            yield f"{package.__name__}.{name}", thing
        if package is poolgpu.nn:
            yield f"{package.__name__}.{name}.forward", thing.forward


@pytest.mark.parametrize(
    "package", [poolgpu, poolgpu.testing, *stubs.PACKAGES], ids=lambda each: each.__name__
)
def test_jedi_shows_every_signature_and_docstring(package, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    things = dict(hovered(package))
    script = jedi.Script(
        "\n".join([f"import {package.__name__}", *things]),
        project=jedi.Project(Path(poolgpu.__file__).parents[1]),
        environment=jedi.InterpreterEnvironment(),
    )
    for line, (code, thing) in enumerate(things.items(), 2):
        [shown] = script.help(line, len(code))
        if code.endswith(".forward"):
            assert "\nArgs:\n    input: " in shown.docstring(raw=True), code
        else:
            assert shown.docstring(raw=True) == inspect.cleandoc(thing.__doc__), code
        if not (inspect.isclass(thing) and issubclass(thing, Exception)):
            found = {tuple(p.name for p in each.params) for each in shown.get_signatures()}
            assert found == {tuple(inspect.signature(thing).parameters)}, code
