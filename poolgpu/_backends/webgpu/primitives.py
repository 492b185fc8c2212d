"""The backend's primitives: which operands each one hands to the shaders."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from poolgpu._backends.interface import winner_dtype
from poolgpu._backends.webgpu import padding, tasks, tensors
from poolgpu._backends.webgpu.geometry import reads_padding_cells, window_counts
from poolgpu._backends.webgpu.runner import Runner
from poolgpu._backends.webgpu.tasks import Arithmetic, Operands, Typed
from poolgpu._backends.webgpu.tensors import Order
from poolgpu._problem.problem import Kind
from poolgpu._reducers import Divisor, Norm, Numbering, Pick, Power, Weights
from poolgpu._window import Axis, Window, whole_axis

Named = Mapping[str, Tensor | None]


def _enter(named: Named | None, given: dict[str, Tensor]) -> Typed:
    """Add those that are not None to `given`, and describe them."""
    typed: Typed = ()
    for name, tensor in named.items() if named else ():
        if tensor is not None:
            given[name] = tensor
            typed += ((name, torch.bool if name == "mask" else tensor.dtype),)
    return typed


def _expanded(mask: Tensor | None, planes: tuple[int, ...], window: Window) -> Tensor | None:
    return None if mask is None else mask.expand(*planes, *window.sizes)


def _planes(tensor: Tensor, window: Window) -> tuple[int, ...]:
    return tuple(tensor.shape[: -len(window.axes)])


def _rows(table: Tensor | None) -> Tensor | None:
    return None if table is None else table.reshape(-1, table.shape[-1] or 1)


def _constant(window: Window, dtype: torch.dtype, as_bits: bool) -> int | float:
    """The padding value, rounded to `dtype` as a padded copy would hold it."""
    value = window.padding_value if window.padding_mode == "constant" else 0
    if not dtype.is_floating_point:
        return int(bool(value)) if dtype == torch.bool else int(value) % 256**dtype.itemsize
    if value == 0 and math.copysign(1, value) > 0:
        return 0 if as_bits else 0.0
    rounded = torch.tensor([value], dtype=torch.float64, device="cpu").to(dtype)
    if as_bits:
        return int.from_bytes(bytes(rounded.view(torch.uint8).tolist()), "little")
    return float(rounded)


def _exponents(exponent: Tensor | None, planes: tuple[int, ...], dtype: torch.dtype) -> Named:
    if exponent is None:
        return {}
    real = torch.promote_types(dtype, torch.float32)
    bounded = exponent.to(real).clamp(-tasks.MAX_POWER, tasks.MAX_POWER)
    return {"exponent": bounded.expand(planes).reshape(-1, 1)}


class ShaderBackend:
    """Implements `interface.Backend`."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def select(
        self,
        x: Tensor,
        window: Window,
        pick: Pick,
        mask: Tensor | None,
        starts: Tensor | None,
        keep_winners: bool,
    ) -> tuple[Tensor, Tensor | None]:
        kind: Kind = "median" if pick == "median" else "select"
        arithmetic = Arithmetic(kind, x.dtype, pick, padding=_constant(window, x.dtype, True))
        # Between passes, only its winner tells an empty window from one that holds a 0.
        needs_winners = keep_winners or pick == "absmin"
        targets = (("y", x.dtype), ("winners", winner_dtype(window)))[: 1 + needs_winners]
        sources = {"x": x, "mask": _expanded(mask, _planes(x, window), window)}
        results = self._pool(arithmetic, window, targets, sources, tables={"starts": _rows(starts)})
        return results[0], results[1] if keep_winners else None

    def take(self, x: Tensor, winners: Tensor, window: Window, starts: Tensor | None) -> Tensor:
        rank = len(window.axes)
        index = self.indices(winners, window, Numbering(32), starts)
        taken = self.gather(x.flatten(-rank), index.flatten(-rank), window.channels_last)
        strides = tensors.dense_strides(winners.shape, Order.of(window))
        return taken.set_(taken.untyped_storage(), 0, winners.shape, strides)

    def put(
        self, y: Tensor, winners: Tensor, window: Window, pick: Pick, starts: Tensor | None
    ) -> Tensor:
        arithmetic = Arithmetic("put", y.dtype, "median" if pick == "median" else None)
        sources = {"x": y, "winners": winners}
        return self._transpose(arithmetic, window, y.dtype, sources, {}, {"starts": _rows(starts)})

    def indices(
        self, winners: Tensor, window: Window, numbering: Numbering, starts: Tensor | None
    ) -> Tensor:
        planes, dtype = _planes(winners, window), getattr(torch, f"int{numbering.bits}")
        if winners.numel() == 0:
            return self._zeros(winners, winners.shape, Order.of(window), dtype)
        tables, given = {"starts": _rows(starts)}, {"winners": winners}
        if numbering.whole_tensor:
            numbers = torch.arange(math.prod(planes), dtype=torch.int32, device="cpu")
            tables["offsets"] = numbers[:, None] * math.prod(window.sizes)
        operands = Operands(
            (), (("y", dtype),), (("winners", winners.dtype),), _enter(tables, given)
        )
        task = tasks.numbering(window, numbering, planes, operands)
        return self.runner.run(task, given)[0]

    def total(self, x: Tensor, window: Window, divisor: Divisor, mask: Tensor | None) -> Tensor:
        planes, is_float = _planes(x, window), x.dtype.is_floating_point
        mask = _expanded(mask, planes, window)
        counts = self._counts(mask, window, divisor)
        if counts is None and not is_float and isinstance(divisor, str) and x.numel():
            # Truncation needs the whole divisor at once, not a share for each axis.
            counts = window_counts(window, divisor).expand(*planes, *window.outs)
        kind: Kind = "sum" if is_float else "integer_sum"
        constant = _constant(window, x.dtype, False)
        arithmetic = Arithmetic(kind, x.dtype, None, divisor if counts is None else 1, constant)
        return self._pool(
            arithmetic, window, (("y", x.dtype),), {"x": x, "mask": mask}, {"counts": counts}
        )[0]

    def spread(self, y: Tensor, window: Window, divisor: Divisor, mask: Tensor | None) -> Tensor:
        mask = _expanded(mask, _planes(y, window), window)
        counts = self._counts(mask, window, divisor)
        arithmetic = Arithmetic("sum", y.dtype, None, divisor if counts is None else 1, 0.0)
        return self._transpose(
            arithmetic, window, y.dtype, {"x": y, "counts": counts}, {"mask": mask}, {}
        )

    def norm(
        self,
        x: Tensor,
        window: Window,
        norm: Norm,
        mask: Tensor | None,
        exponent: Tensor | None,
        dtype: torch.dtype,
    ) -> Tensor:
        planes, constant = _planes(x, window), _constant(window, x.dtype, False)
        power = Power(1, 0, "even" if norm.absolute else "plain", floor=norm.floor)
        p = norm.p if exponent is None else None
        arithmetic = Arithmetic("norm", x.dtype, None, norm.divisor, constant, p, power)
        sources = {"x": x, "mask": _expanded(mask, planes, window)}
        tables = _exponents(exponent, planes, x.dtype)
        return self._pool(arithmetic, window, (("y", dtype),), sources, tables=tables)[0]

    def weighted(
        self,
        a: Tensor | None,
        x: Tensor,
        y: Tensor,
        window: Window,
        weights: Weights,
        mask: Tensor | None,
        exponent: Tensor | None,
        transposed: bool,
        dtype: torch.dtype,
    ) -> Tensor:
        planes = _planes(x, window)
        mask, tables = _expanded(mask, planes, window), _exponents(exponent, planes, x.dtype)
        powers = (weights.of_input, weights.of_output)[:: -1 if transposed else 1]
        p = weights.p if exponent is None else None
        arithmetic = Arithmetic("weighted", x.dtype, None, weights.divisor, 0.0, p, *powers)
        if transposed:
            sides = {"factor": x, "mask": mask}
            return self._transpose(arithmetic, window, dtype, {"base": y, "x": a}, sides, tables)
        sources = {"base": x, "x": a, "mask": mask}
        return self._pool(arithmetic, window, (("y", dtype),), sources, {"factor": y}, tables)[0]

    def invert(self, index: Tensor, size: int, channels_last: bool) -> Tensor:
        planes, places = tuple(index.shape[:-1]), index.shape[-1]
        if index.numel() == 0 or size == 0:
            return self._zeros(index, (*planes, size), Order(1, channels_last), torch.int32).fill_(
                -1
            )
        operands = Operands((("index", index.dtype),), (("y", torch.int32),))
        task = tasks.indexing("invert", size, places, planes, channels_last, operands)
        return self.runner.run(task, {"index": index})[0]

    def gather(self, x: Tensor, index: Tensor, channels_last: bool) -> Tensor:
        if x.numel() == 0 or index.numel() == 0:
            return self._zeros(x, index.shape, Order(1, channels_last), x.dtype)
        operands = Operands((("x", x.dtype),), (("y", x.dtype),), (("index", index.dtype),))
        planes = tuple(x.shape[:-1])
        task = tasks.indexing(
            "gather", x.shape[-1], index.shape[-1], planes, channels_last, operands
        )
        return self.runner.run(task, {"x": x, "index": index})[0]

    def _zeros(
        self, like: Tensor, shape: tuple[int, ...], order: Order, dtype: torch.dtype
    ) -> Tensor:
        return tensors.empty(shape, order, dtype, like.device).zero_()

    def _pool(
        self,
        arithmetic: Arithmetic,
        window: Window,
        targets: Typed,
        sources: Named,
        sides: Named | None = None,
        tables: Named | None = None,
        is_transposed: bool = False,
    ) -> list[Tensor]:
        given: dict[str, Tensor] = {}
        read = _enter(sources, given)
        first = given[read[0][0]]
        planes = _planes(first, window)
        if first.numel() == 0 or 0 in window.outs:
            shape = (*planes, *tasks.result_sizes(window, is_transposed))
            order = Order.of(window)
            return [self._zeros(first, shape, order, dtype) for _, dtype in targets]
        operands = Operands(read, targets, _enter(sides, given), _enter(tables, given))
        task = tasks.pooling(arithmetic, window, planes, operands, is_transposed)
        return self.runner.run(task, given)

    def _transpose(
        self,
        arithmetic: Arithmetic,
        window: Window,
        dtype: torch.dtype,
        sources: Named,
        sides: Named,
        tables: Named,
    ) -> Tensor:
        if not reads_padding_cells(window):
            return self._pool(arithmetic, window, (("y", dtype),), sources, sides, tables, True)[0]
        targets = (("y", torch.promote_types(dtype, torch.float32)),)
        sides = {
            n: side if side is None else padding.padded(side, window) for n, side in sides.items()
        }
        (padded,) = self._pool(arithmetic, window, targets, sources, sides, tables, True)
        cells = padding.unpadded(padded, window, self._total_of_rows)
        order = Order.of(window)
        return tensors.empty(cells.shape, order, dtype, cells.device).copy_(cells)

    def _total_of_rows(self, rows: Tensor) -> Tensor:
        flat = rows.flatten(1)
        window = Window((whole_axis(len(flat)), Axis(flat.shape[1], flat.shape[1], 1)))
        return self.total(flat, window, 1, None).view(rows.shape[1:])

    def _counts(self, mask: Tensor | None, window: Window, divisor: Divisor) -> Tensor | None:
        """How many cells of each window the mask keeps, if that is the divisor."""
        if mask is None or divisor != "real":
            return None
        arithmetic = Arithmetic("count", torch.int32)
        return self._pool(arithmetic, window, (("y", torch.int32),), {"mask": mask})[0]
