"""Turns a template and its baked parameters into WGSL."""

import functools
from types import SimpleNamespace
from typing import NamedTuple, get_args

import jinja2

from poolgpu._core.window import PaddingMode
from poolgpu.shaders import _unroll
from poolgpu.shaders._problem import Format

LINE_FIELDS = (
    "out", "kernel", "stride", "dilation", "begin", "low", "high", "radix",
    "skip", "whole_size", "whole_out", "step", "inverse", "reads", "writes", "size",
)  # fmt: skip
"""The shaders' `Line`. An array of them in a uniform needs a multiple of four fields."""

PADDING_MODES = get_args(PaddingMode)


class View(NamedTuple):
    """An operand as one shader binds it."""

    name: str
    format: Format
    word_bits: int
    band: int = 0

    @property
    def per_word(self) -> int:
        return self.word_bits // self.format.bits

    @property
    def shift(self) -> int:
        return self.per_word.bit_length() - 1

    def words(self, columns: list[int], phase: int) -> list[int]:
        """The words that hold `columns`, where column 0 lies `phase` past the start of a word."""
        return sorted({(column + phase % self.per_word) // self.per_word for column in columns})


class Shader(NamedTuple):
    """All that a shader's text depends on. Sizes are not among it."""

    template: str
    parameters: tuple[tuple[str, object], ...]


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("poolgpu", "shaders"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(
        hex=lambda value: f"{value:#x}u",
        line_fields=LINE_FIELDS,
        modes=PADDING_MODES,
        unroll=_unroll,
    )
    return environment


def _indented(source: str) -> str:
    """A macro does not know how deep it is called, so the text is indented afterwards."""
    lines, depth = [], 0
    for line in map(str.strip, source.splitlines()):
        depth -= line.startswith(("}", ")"))
        lines.append("    " * depth + line if line else "")
        depth += line.endswith(("{", "(")) and not line.startswith("//")
    return "\n".join(lines) + "\n"


@functools.lru_cache(maxsize=1024)
def render(shader: Shader) -> str:
    variables: dict = dict(shader.parameters)
    roles = ("sources", "sides", "targets", "tables", "extras")
    variables["views"] = [view for role in roles for view in variables[role]]
    variables["formats"] = SimpleNamespace(
        **{role: {view.name: view.format for view in variables[role]} for role in roles}
    )
    return _indented(_environment().get_template(shader.template).render(variables))
