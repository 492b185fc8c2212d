"""An `Op` is one call as a value: all its arguments but the tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from poolgpu._ops.geometry.window import Window
from poolgpu._ops.records import Record
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.tensors import new_result

Operands = Sequence[Any]
"""Tensors, in the order of `Op.operands`. All but the first may be None."""

Results = Tensor | tuple[Tensor, ...]
"""An op's one result, or a tuple if it has several."""


class Run(Protocol):
    def __call__(self, op: "Op", /, *operands: Any) -> Any:
        """The op's `Results`. The caller knows from the op which form they have."""


Bounds = Callable[[Tensor], tuple[int, int]]
"""Gives the least and the greatest value of an operand that holds integers."""

MAX_OPERANDS = 5
MAX_RESULTS = 4

T = TypeVar("T")


class Op(Record):
    """A subclass is a frozen dataclass, and states each derivative as other ops.

    The *planes* are the dimensions before the pooled axes, such as the batch and the channels.
    "Input-shaped" means `(*planes, *window.sizes)`, and "output-shaped" `(*planes, *window.outs)`.
    Operands may have any strides. A `mask` has any real dtype and broadcasts to the input's shape.
    An `exponent` broadcasts to the planes. Results are new tensors, never views.
    """

    window: Window

    # Class attributes. A subclass may turn one into a field by annotating it.
    operands = ("x", "mask")  # type: tuple[str, ...]
    reducer = Reducer("nothing", is_associative=False)
    transposed = False
    """Whether it goes from the windows to the cells, so that its result is input-shaped."""
    initial = 0
    """What a result holds if there is nothing to compute it from."""

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        """The dtype of each result, given that of the first operand."""
        return (dtype,)

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> "OpCall":
        """What an engine runs for a user's call. It may keep more than this op, for backward."""
        return self, operands

    def finish(self, run: Run, operands: Operands, results: Any) -> Results:
        """What the user gets from the `results` of a prepared op."""
        return results

    def check(self, operands: Operands, bounds: Bounds) -> None:
        """Refuses operands with bad values. Engines call it, since only they get real tensors."""

    def saves(self, operands: Operands, results: Operands) -> Operands:
        """The tensors that `backward` and `jvp` get as `saved`.

        Users write to results in place, so if one is saved, `finish` must give a copy of it.
        """
        return operands[1:]

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        """The gradients of the leading operands, from the first result's. The others get none.

        Each has its operand's dtype, and the layout that `new_result` gives. A cell that is masked
        or in no window gets 0, even if it holds NaN.
        """
        raise NotImplementedError(f"{type(self).__name__} has no backward")

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        """The first result's tangent, for forward-mode autograd."""
        raise NotImplementedError(f"{type(self).__name__} has no forward-mode derivative")

    def batched(self, run: Run, operands: Operands) -> Results:
        """The results for operands whose first plane dimension is `vmap`'s."""
        return run(self, *operands)

    def broadcast_ranks(self, rank: int) -> dict[str, int]:
        """The rank that each broadcasting operand stands for, beside an input of that `rank`."""
        return {"mask": rank, "exponent": rank - len(self.window.axes)}

    @property
    def is_average(self) -> bool:
        """Whether it divides sums, so that a result may fit its dtype though its sum does not."""
        return False

    def bound(self, magnitude: float) -> float:
        """A bound on the finite results, given one on the cells, for `overflow.bound_after`."""
        return magnitude

    def aten_names(self) -> tuple[str, ...]:
        """The ops that torch would compute this with. Autocast treats it as it treats them."""
        return (self.window.aten_name("avg"),)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The pooled axes of the results."""
        return self.window.sizes if self.transposed else self.window.outs

    def new_results(self, x: Tensor) -> list[Tensor]:
        """The results, without their values, for the first operand `x`."""
        return [new_result(x, self.window, self.sizes, dtype) for dtype in self.dtypes(x.dtype)]

    def trivial_results(self, x: Tensor) -> list[Tensor]:
        """The results of a call with no cell or no window. For any other call, an empty list."""
        if x.numel() and all(self.window.outs) and all(self.window.sizes):
            return []
        return [result.fill_(self.initial) for result in self.new_results(x)]


OpCall = tuple[Op, Operands]


def entry_for(op: Op, table: Mapping[type[Op], T]) -> T | None:
    """What `table` has for the op's class, or else for its nearest base class."""
    for kind in type(op).__mro__:
        if kind in table:
            return table[kind]
    return None


def packed(results: Sequence[Tensor]) -> Any:
    """Results in the form that a `Run` gives."""
    return results[0] if len(results) == 1 else tuple(results)


def unpacked(results: Results) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)
