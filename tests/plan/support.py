"""Problems and limits, made without a device."""

import torch

from poolgpu._backends.interface import winner_dtype
from poolgpu._backends.webgpu import tasks
from poolgpu._limits import Limits
from poolgpu._window import Axis, Window

SOFTWARE = Limits(binding_bytes=1 << 27, workgroups=65_535, software=True, f64=True, int64=True)
HARDWARE = SOFTWARE._replace(software=False)


def axis(size, kernel, stride=1, padding=0, dilation=1):
    out = (size + 2 * padding - (kernel - 1) * dilation - 1) // stride + 1
    return Axis(size, out, kernel, stride, dilation, padding, padding)


def square(*arguments, **options):
    return Window((axis(*arguments),) * 2, **options)


def problem(kind, window, planes=(8, 16)):
    """`kind` is a reducer's, or `spread` for the transpose of a sum."""
    x, y, winners = ("x", torch.float32), ("y", torch.float32), ("winners", winner_dtype(window))
    operands = tasks.Operands((x, winners) if kind == "put" else (x,), (y,))
    pick = {"select": "max", "median": "median"}.get(kind)
    arithmetic = tasks.Arithmetic("sum" if kind == "spread" else kind, torch.float32, pick)
    return tasks.pooling(arithmetic, window, planes, operands, kind in ("put", "spread")).problem
