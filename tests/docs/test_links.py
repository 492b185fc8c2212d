"""Every link, anchor and path of the repository that the docs or the scripts name exists."""

import fnmatch
import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = ("poolgpu", "tests", "docs", "scripts", "examples", ".ci")
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("poolgpu/**/*.md")])]
SCRIPTS = [path for path in (ROOT / ".ci/run", *sorted(ROOT.glob("scripts/*"))) if path.is_file()]
PATHS = ["/" + name for name in os.listdir(ROOT)] + [
    "/" + path.relative_to(ROOT).as_posix() for top in FOLDERS for path in (ROOT / top).rglob("*")
]
IMAGINED = {"name", "NAME", "product"}
"""The names of the files that a guide tells its reader to write."""

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PATH = re.compile(
    r"[\w.*][\w.*/-]*(\.(pyi?|wgsl|md|toml|cfg|sh|mjs)|/)"  # A file or a folder, by its ending.
    rf"|({'|'.join(FOLDERS)}|shaders|_\w+)/[\w.*/-]+"  # Or anything, by its beginning.
)


def anchors(page):
    """GitHub's anchor for each heading."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text("utf-8")))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def code_of(page):
    """What stands between backticks, and in blocks of shell commands."""
    text = page.read_text("utf-8")
    blocks = [code for language, code in FENCE.findall(text) if language == "sh"]
    return " ".join([*re.findall(r"`([^`]*)`", FENCE.sub("", text)), *blocks])


def stale_paths(words):
    """A path may leave out its first folders, as `reducers/sum.wgsl` does."""
    return [
        word
        for word in words
        if PATH.fullmatch(word)
        and not IMAGINED & set(re.split("[/.]", word))
        and not fnmatch.filter(PATHS, "*/" + word.rstrip("/"))
    ]


def name_of(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    broken = list(broken_links(page))
    assert not broken, " ".join(broken)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_paths_exist(page):
    stale = stale_paths(code_of(page).split())
    assert not stale, " ".join(stale)


@pytest.mark.parametrize("script", SCRIPTS, ids=name_of)
def test_a_scripts_paths_exist(script):
    text = script.read_text("utf-8")
    modules = [f"{name.replace('.', '/')}*" for name in re.findall(r"-m (tests[\w.]*\w)", text)]
    paths = re.findall(r"\b(?:tests|docs|scripts)/[\w./-]*\w", text)
    stale = stale_paths([*paths, *modules])
    assert not stale, " ".join(stale)


def test_what_is_stale_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `first` heading, here\n[a](#a-first-heading-here) [b](#gone) [c](gone.md) "
        "[d](page.md) [e](https://example.org) `_gone/op.py` `_cli/main.py` `gone/` `a / b` "
        "`scripts/test tests/gone`\n```sh\nscripts/gone\n```\n"
    )
    assert list(broken_links(page)) == ["#gone", "gone.md"]
    stale = stale_paths(code_of(page).split())
    assert stale == ["_gone/op.py", "gone/", "tests/gone", "scripts/gone"]
