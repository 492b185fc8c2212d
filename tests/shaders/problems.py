"""Problems and limits, made without a device."""

import torch

from poolgpu._engines.webgpu.problems import OperandTypes, ReducerArgs, pooling
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.order import winner_dtype
from poolgpu._ops.ranks import MIDDLE
from poolgpu._ops.records import BY_NAME
from poolgpu.shaders._limits import Limits

SOFTWARE = Limits(binding_bytes=1 << 27, workgroups=65_535, software=True, f64=True, int64=True)
HARDWARE = SOFTWARE._replace(software=False)


def axis(size, kernel, stride=1, padding=0, dilation=1):
    out = (size + 2 * padding - (kernel - 1) * dilation - 1) // stride + 1
    return Axis(size, out, kernel, stride, dilation, padding, padding)


def square(*arguments, **options):
    return Window((axis(*arguments),) * 2, **options)


def problem(kind, window, planes=(8, 16)):
    """`kind` is a reducer's name, or `transposed sum`."""
    x, y, winners = ("x", torch.float32), ("y", torch.float32), ("winners", winner_dtype(window))
    roles = OperandTypes((y,), (x, winners) if kind == "put" else (x,))
    is_sum = kind in ("sum", "transposed sum")
    args = ReducerArgs(BY_NAME["sum" if is_sum else kind], torch.float32, 1 if is_sum else None)
    args = args._replace(rank=MIDDLE if kind == "median" else None)
    return pooling(args, window, planes, roles, kind in ("put", "transposed sum")).problem
