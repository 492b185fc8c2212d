"""Turns a template and its baked parameters into WGSL."""

import functools
from types import SimpleNamespace
from typing import NamedTuple, get_args

import jinja2

from poolgpu._ops.geometry.window import PaddingMode
from poolgpu._ops.networks import selection_network
from poolgpu.shaders import _general, _unroll
from poolgpu.shaders._preprocess import indented, preprocess

AXIS_FIELDS = (
    "out", "kernel", "stride", "dilation", "begin", "low", "high", "index_stride",
    "skip", "whole_size", "whole_out", "step", "inverse", "reads", "writes", "size",
)  # fmt: skip
"""The shaders' `PassAxis`. An array of them in a uniform needs a multiple of four fields."""

PADDING_MODES = get_args(PaddingMode)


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
        axis_fields=AXIS_FIELDS,
        general_rank=_general.RANK,
        modes=PADDING_MODES,
        selection_network=selection_network,
        unroll=_unroll,
    )
    return environment


def expand(shader: Shader) -> str:
    """The template with its parts joined, before `preprocess`."""
    variables: dict = dict(shader.parameters)
    roles = ("sources", "sides", "targets", "tables", "extras")
    variables["views"] = [view for role in roles for view in variables[role]]
    variables["formats"] = SimpleNamespace(
        **{role: {view.name: view.format for view in variables[role]} for role in roles}
    )
    return indented(_environment().get_template(shader.template).render(variables))


@functools.lru_cache(maxsize=1024)
def render(shader: Shader) -> str:
    return preprocess(expand(shader))
