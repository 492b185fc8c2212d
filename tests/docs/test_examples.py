"""Every example runs: the `python` blocks of the README and the docs, and the docstrings."""

import ast
import doctest
import importlib.util
import os
import pkgutil
import re
import sys
import textwrap
import types
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import poolgpu
from tests.watch import FULL

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MODULES = [
    "poolgpu",
    *(found.name for found in pkgutil.walk_packages(poolgpu.__path__, "poolgpu.")),
]
# The docstrings in these packages are assembled at import. tests/publish/test_docstrings.py
# runs the examples of the results.
ASSEMBLED = ("poolgpu.functional", "poolgpu.nn", "poolgpu.onnx")


def blocks_of(page):
    """Each block's code, set at its own line so that a traceback points into the page."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, found.start(2)) + textwrap.dedent(found[2])
        for found in BLOCK.finditer(text)
    ]


def docstrings_of(name):
    """Each docstring that has examples, with its owner and its line.

    They are found by their file, as a public name may give the package as its `__module__`.
    """
    source = Path(importlib.util.find_spec(name).origin).read_text(encoding="utf-8")
    return [
        (text, getattr(node, "name", name), getattr(node, "lineno", 0))
        for node in ast.walk(ast.parse(source if ">>>" in source else ""))
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        and re.search("^ *>>> ", text := ast.get_docstring(node) or "", re.MULTILINE)
    ]


@pytest.fixture(autouse=True)
def _leave_no_trace(tmp_path, monkeypatch):
    """Examples may write files, patch torch and change the backend."""
    monkeypatch.chdir(tmp_path)
    before = {owner: dict(vars(owner)) for owner in (F, torch.Tensor)}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield
    poolgpu.set_backend(os.environ["POOLGPU_BACKEND"])
    for owner, attributes in before.items():
        for name in [name for name in vars(owner) if "pool" in name]:
            if name in attributes:
                setattr(owner, name, attributes[name])
            else:
                delattr(owner, name)


def test_the_readme_has_an_example():
    assert blocks_of(ROOT / "README.md")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda p: p.name)
@pytest.mark.parametrize("setting", ["auto", "webgpu"] if FULL else ["auto"])
def test_page(page, setting, monkeypatch):
    poolgpu.set_backend(setting)
    # A real module, so that a class which the page defines can be pickled.
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for code in blocks_of(page):
        exec(compile(code, str(page), "exec"), vars(module))


@pytest.mark.parametrize(
    "name", [name for name in MODULES if not name.startswith(ASSEMBLED) and docstrings_of(name)]
)
def test_docstrings(name):
    module = importlib.import_module(name)
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for text, title, line in docstrings_of(name):
        runner.run(parser.get_doctest(text, dict(vars(module)), title, module.__file__, line))
    assert runner.tries > 0
    assert runner.failures == 0
