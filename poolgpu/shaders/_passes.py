"""Turns a `Launch` into passes: the shader, the uniforms and the grid of each dispatch."""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._limits import Limits
from poolgpu.shaders._problem import FORMATS, Format, Operand, PassAxis
from poolgpu.shaders._render import AXIS_FIELDS, PADDING_MODES, ROLES, Shader
from poolgpu.shaders._unroll.words import View
from poolgpu.shaders._variant import Context, Launch

_FAR_BITS = 256
"""On a GPU, threads that read so far apart touch fewer cache lines with fewer, wider loads."""
_MAX_SLICES = 256
"""A launch with more work than this many dispatches hold stays whole, so its plan does not fit."""


class Pass(NamedTuple):
    """One dispatch."""

    variant: str
    shader: Shader
    buffers: tuple[str, ...]
    uniforms: bytes
    groups: tuple[int, int, int]
    clears: tuple[str, ...]
    work: int
    """The most cells that it reads, writes or compares."""


def _kind(axis: PassAxis, launch: Launch) -> str:
    if launch.is_general:
        return "general"
    return "dense" if axis.kind == "sliding" and axis.dilation == 1 else axis.kind


def _axis_values(axis: PassAxis | None) -> list[int]:
    if axis is None:
        return [0] * len(AXIS_FIELDS)
    axis = axis._replace(low=axis.bounds[0], high=axis.bounds[1])
    inverse = pow(axis.stride * axis.step // axis.dilation, -1, axis.step) if axis.transposed else 0
    return [inverse if field == "inverse" else getattr(axis, field) for field in AXIS_FIELDS]


def _bits(value: int | float, real: Format) -> int:
    if isinstance(value, int):
        return value
    with np.errstate(over="ignore"):  # Too large a value becomes infinity.
        return int(np.array(value, real.name).view(f"uint{real.bits}"))


def _view(operand: Operand, role: str, launch: Launch, limits: Limits) -> View:
    format, word_bits = operand.format, 32
    is_packed = launch.is_general and operand.name == "winners"
    is_shared = role == "targets" and launch.stores_singly and (is_packed or format.bits < 32)
    if is_packed:
        format = FORMATS["uint32"]
    elif role == "sources":
        word_bits = launch.load_bits
    elif role in ("sides", "targets") and launch.group % format.per_word == 0:
        word_bits = 64
    word_bits = max(word_bits, format.bits)
    is_far = role == "sources" and launch.apart * format.bits >= _FAR_BITS and not limits.software
    is_paired = is_far and word_bits == 64
    return View(operand.name, format, word_bits, is_packed, is_shared, is_paired)


def _slices(launch: Launch, workgroup: int, most_work: int) -> list[range]:
    """The threads of each dispatch: whole workgroups, with `most_work` or less between them."""
    workgroups = ceil_div(launch.threads, workgroup)
    count = ceil_div(workgroups, max(1, most_work // (workgroup * launch.thread_work)))
    length = ceil_div(workgroups, count if count <= _MAX_SLICES else 1) * workgroup
    return [range(launch.threads)[at : at + length] for at in range(0, launch.threads, length)]


def describe(variant: str, launch: Launch, context: Context) -> Iterator[Pass]:
    """The passes that run `launch`. Uniforms are laid out as `parts/pass.wgsl` declares them."""
    problem, arrays, limits = launch.problem, context.arrays, context.limits
    operands = problem.sources, problem.sides, problem.targets, problem.tables, launch.extras
    roles = {
        role: [(_view(o, role, launch, limits), o) for o in own]
        for role, own in zip(ROLES, operands, strict=True)
    }
    bound = [pair for pairs in roles.values() for pair in pairs]
    workgroup = context.tuning.workgroup
    fields = {
        **dict.fromkeys(("first_thread", "threads", "grid_width", "zero"), 0),
        "width": problem.target_shape[-1],
        "source_rows": math.prod(problem.source_shape[:-1]) // problem.planes,
        "target_rows": math.prod(problem.target_shape[:-1]) // problem.planes,
        "padding_mode": PADDING_MODES.index(problem.padding_mode or "constant"),
        "padding_cells": problem.padding_cells,
        **{
            f"{view.name}_pitch": arrays[o.buffer].pitch * o.format.bits // view.word_bits
            for view, o in bound
        },
        **{f"{view.name}_bits": o.format.bits for view, o in bound if view.is_packed},
        **launch.uniforms,
    }
    for name, value in problem.numbers:
        bits = _bits(value, problem.arithmetic.real)
        fields |= {f"{name}_low": bits, f"{name}_high": bits >> 32}

    axes: list[PassAxis | None] = list(problem.axes)
    if any(axis.divisor_axis for axis in problem.axes):
        axes += [axis.divisor_axis for axis in problem.axes]
    axis_values = [value for axis in axes for value in _axis_values(axis)]

    # Barriers need control flow that is provably uniform, which a copy of the uniforms is not.
    has_barriers = launch.baked.get("has_barriers", False)
    parameters = {
        **{role: tuple(view for view, _ in pairs) for role, pairs in roles.items()},
        "reducer": problem.reducer,
        "arithmetic": problem.arithmetic,
        "kinds": tuple(_kind(axis, launch) for axis in problem.axes),
        "divisor_axes": tuple(
            a.divisor_axis and _kind(a.divisor_axis, launch) for a in problem.axes
        ),
        "divided_ends": tuple(
            axis.divisor_axis and ("source" if axis.divides_source else "target")
            for axis in problem.axes
        ),
        "padded": problem.is_padded,
        "repeats_axis": problem.repeats_axis,
        "maps_columns": problem.is_padded and problem.axes[-1].is_padded,
        "has_channels": bool(problem.tables) and problem.channels > 1,
        "fields": tuple(fields),
        "numbers": tuple(name for name, _ in problem.numbers),
        # A GPU loads vectors of u32 as fast, and needs u64 only to handle the bits of an f64.
        "u64": limits.int64 and (limits.software or problem.arithmetic.real.bits == 64),
        "has_cheap_f64": limits.has_cheap_f64,
        "doubles": limits.has_cheap_f64 and problem.arithmetic.fits_double,
        "copies_uniforms": launch.is_general and limits.software and not has_barriers,
        "workgroup": workgroup,
        "lockstep": context.tuning.lockstep if launch.streams else 0,
        "group": launch.group,
        "stores_singly": launch.stores_singly,
        "atomics": (),
        "has_barriers": has_barriers,
        **launch.baked,
    }
    shader = Shader(launch.template, tuple(parameters.items()))
    clears = (*launch.clears, *(operand for view, operand in bound if view.is_shared))
    for threads in _slices(launch, workgroup, limits.work):
        workgroups = ceil_div(len(threads), workgroup)
        height = ceil_div(workgroups, limits.workgroups)
        width = ceil_div(workgroups, height)
        fields.update(first_thread=threads[0], threads=len(threads), grid_width=width * workgroup)
        values = [*axis_values, *fields.values()]
        values += [0] * (-len(values) % 4)
        yield Pass(
            variant,
            shader,
            buffers=tuple(operand.buffer for _, operand in bound),
            uniforms=struct.pack(f"<{len(values)}I", *(value & 0xFFFF_FFFF for value in values)),
            groups=(width, height, 1),
            clears=() if threads[0] else tuple(dict.fromkeys(o.buffer for o in clears)),
            work=len(threads) * launch.thread_work,
        )
