"""Turns a template and its baked parameters into WGSL."""

import functools
from types import SimpleNamespace
from typing import Any, NamedTuple, get_args

import jinja2

from poolgpu._ops.geometry.window import PaddingMode
from poolgpu._ops.networks import selection_network
from poolgpu.shaders._preprocess import indented, preprocess
from poolgpu.shaders._unroll.program import divisor_at, tree
from poolgpu.shaders._unroll.tiles import slab_of, store_block
from poolgpu.shaders._unroll.words import load_records, result_words
from poolgpu.shaders.general.common import RANK

AXIS_FIELDS = (
    "out", "kernel", "stride", "dilation", "begin", "low", "high", "index_stride",
    "skip", "whole_size", "whole_out", "step", "inverse", "reads", "writes", "size",
)  # fmt: skip
"""The shaders' `PassAxis`. An array of them in a uniform needs a multiple of four fields."""

PADDING_MODES = get_args(PaddingMode)
ROLES = ("sources", "sides", "targets", "tables", "extras")
"""What an array is to a pass, in the order of the bindings. `Problem` and `Launch` explain each."""
_HELPERS = divisor_at, load_records, result_words, selection_network, slab_of, store_block, tree
"""The functions that templates may call."""


class Shader(NamedTuple):
    """Everything that a shader's text depends on. Sizes are uniforms, and so are not here."""

    template: str
    parameters: tuple[tuple[str, object], ...]


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("poolgpu", "shaders"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_ENVIRONMENT.globals.update(
    hex=lambda value: f"{value:#x}u",
    axis_fields=AXIS_FIELDS,
    general_rank=RANK,
    modes=PADDING_MODES,
    **{function.__name__: function for function in _HELPERS},
)


def expand(shader: Shader) -> str:
    """The template with its parts joined, before `preprocess`."""
    variables: dict[str, Any] = dict(shader.parameters)
    variables["views"] = [view for role in ROLES for view in variables[role]]
    variables["formats"] = SimpleNamespace(
        **{role: {view.name: view.format for view in variables[role]} for role in ROLES}
    )
    rank, is_double = len(variables["kinds"]), variables["arithmetic"].real.bits == 64
    variables |= {"rank": rank, "last": rank - 1, "is_double": is_double}
    variables["cells"] = _ENVIRONMENT.get_template("parts/cells.wgsl").make_module(variables)
    return indented(_ENVIRONMENT.get_template(shader.template).render(variables))


@functools.lru_cache(maxsize=1024)
def render(shader: Shader) -> str:
    return preprocess(expand(shader))
