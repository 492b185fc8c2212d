"""One dispatch: its shader, its uniforms and its grid."""

import math
import struct
from collections.abc import Mapping
from typing import NamedTuple

from poolgpu._limits import Limits
from poolgpu._problem import Array, Format, Line, Operand, Problem
from poolgpu._window import ceil_div
from poolgpu.shaders._render import LINE_FIELDS, PADDING_MODES, Shader, View
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Launch


class Pass(NamedTuple):
    variant: str
    shader: Shader
    buffers: tuple[str, ...]
    uniforms: bytes
    groups: tuple[int, int, int]
    clears: tuple[str, ...]
    work: int
    """About how many loads and stores it makes."""


class _Share(NamedTuple):
    kind: str
    end: str


def _kind(line: Line) -> str:
    return "dense" if line.kind == "sliding" and line.dilation == 1 else line.kind


def _line_values(line: Line | None) -> list[int]:
    if line is None:
        return [0] * len(LINE_FIELDS)
    if line.transposed:
        line = line._replace(low=0, high=line.out)
    inverse = pow(line.stride * line.step // line.dilation, -1, line.step) if line.transposed else 0
    return [inverse if field == "inverse" else getattr(line, field) for field in LINE_FIELDS]


def _bits(value: int | float, real: Format) -> int:
    if isinstance(value, int):
        return value
    if real.bits == 64:
        return int.from_bytes(struct.pack("<d", value), "little")
    # `struct` refuses what float32 would round to infinity.
    value = math.copysign(math.inf, value) if abs(value) >= 2.0**128 - 2.0**103 else value
    return int.from_bytes(struct.pack("<f", value), "little")


def _views(
    problem: Problem, launch: Launch, arrays: Mapping[str, Array]
) -> dict[str, tuple[tuple[View, Operand], ...]]:
    def bound(operands: tuple[Operand, ...], word_bits: int) -> tuple[tuple[View, Operand], ...]:
        return tuple(
            (View(o.name, o.format, max(word_bits, o.format.bits), arrays[o.buffer].band), o)
            for o in operands
        )

    def in_groups(operands: tuple[Operand, ...]) -> tuple[tuple[View, Operand], ...]:
        return tuple(
            bound((o,), 32 if launch.group % o.format.per_word else 64)[0] for o in operands
        )

    return {
        "sources": bound(problem.sources, launch.load_bits),
        "sides": in_groups(problem.sides),
        "targets": in_groups(problem.targets),
        "tables": bound(problem.tables, 32),
        "extras": bound(launch.extras, 32),
    }


def describe(
    variant: str,
    problem: Problem,
    launch: Launch,
    arrays: Mapping[str, Array],
    limits: Limits,
    tuning: Tuning,
) -> Pass:
    """The pass that runs `launch`. Its uniforms are laid out as `parts/pass.wgsl` declares them."""
    roles = _views(problem, launch, arrays)
    bound = [pair for pairs in roles.values() for pair in pairs]
    workgroup = tuning.workgroup
    workgroups = ceil_div(launch.threads, workgroup)
    grid_height = ceil_div(workgroups, limits.workgroups)
    grid_width = ceil_div(workgroups, grid_height)
    fields = {
        "threads": launch.threads,
        "grid_width": grid_width * workgroup,
        "width": problem.target_shape[-1],
        "source_rows": math.prod(problem.source_shape[:-1]) // problem.planes,
        "target_rows": math.prod(problem.target_shape[:-1]) // problem.planes,
        "padding_mode": PADDING_MODES.index(problem.padding_mode or "constant"),
        "padding_cells": problem.padding_cells,
        **{f"{view.name}_pitch": arrays[o.buffer].pitch // view.per_word for view, o in bound},
        **{
            f"{view.name}_band_pitch": arrays[o.buffer].band_pitch // view.per_word
            for view, o in bound
            if view.band
        },
        **launch.uniforms,
    }
    for name, value in problem.numbers:
        bits = _bits(value, problem.reducer.real)
        fields |= {f"{name}_low": bits, f"{name}_high": bits >> 32}

    lines: list[Line | None] = list(problem.lines)
    if any(line.share for line in problem.lines):
        lines += [line.share for line in problem.lines]
    values = [value for line in lines for value in _line_values(line)] + list(fields.values())
    values += [0] * (-len(values) % 4)

    has_cheap_f64 = limits.software and limits.f64 and limits.int64
    parameters = {
        **{role: tuple(view for view, _ in pairs) for role, pairs in roles.items()},
        "reducer": problem.reducer,
        "kinds": tuple(_kind(line) for line in problem.lines),
        "shares": tuple(
            line.share and _Share(_kind(line.share), "source" if line.divides_source else "target")
            for line in problem.lines
        ),
        "padded": problem.is_padded,
        "maps_columns": problem.is_padded and problem.lines[-1].is_padded,
        "has_channels": bool(problem.tables) and problem.channels > 1,
        "fields": tuple(fields),
        "numbers": tuple(name for name, _ in problem.numbers),
        # On a GPU, vectors of u32 load as fast, so u64 is for f64's bits alone.
        "u64": limits.int64 and (limits.software or problem.reducer.real.bits == 64),
        "has_cheap_f64": has_cheap_f64,
        "doubles": has_cheap_f64 and problem.reducer.fits_double,
        "workgroup": workgroup,
        "lockstep": tuning.lockstep if launch.streams else 0,
        "group": launch.group,
        "atomics": (),
        **launch.baked,
    }
    return Pass(
        variant,
        Shader(launch.template, tuple(parameters.items())),
        buffers=tuple(operand.buffer for _, operand in bound),
        uniforms=struct.pack(f"<{len(values)}I", *(value & 0xFFFF_FFFF for value in values)),
        groups=(grid_width, grid_height, 1),
        clears=tuple(operand.buffer for operand in launch.clears),
        work=max(launch.work, math.prod(problem.target_shape)),
    )
