"""What an engine is. Routing, `explain`, the profiler and `DeviceTensor` know engines only so."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from poolgpu._ops.op import Op, OpCall, Operands, Results, entry_for, packed
from poolgpu._ops.tensors import bounds

FEW_CELLS = 4096
"""Up to here a call's time is all overhead, so it is worth no choice of engine and no compiler."""


class Estimate(NamedTuple):
    nanoseconds: float
    note: str
    """The estimate in words, for `explain`."""


class Report(NamedTuple):
    """What an engine would do for one call."""

    kernels: tuple[str, ...] = ()
    workspace_bytes: int = 0
    resident_bytes: int = 0
    """What the results go on taking in the engine's own memory."""
    lines: tuple[str, ...] = ()


class DeclinedError(Exception):
    """A shortcut has met values that it leaves to the usual road."""


class Shortcut(NamedTuple):
    """A whole call, bound to the shapes of its operands, which skips routing."""

    forward: Callable[..., Any]
    """Takes the operands. With no `op` it gives what the user gets, and autograd may follow it."""
    nanoseconds: float
    op: Op | None = None
    """The op whose results `forward` gives. It finishes them, and has the other derivatives."""
    backward: Callable[..., Any] | None = None
    """From the result's gradient and what `op` saves, the first operand's gradient."""
    reason: str = "torch's own kernels suit it"
    """For `explain`."""


class Engine:
    """A subclass needs only a `name` and a `table`. It then takes every op in that table."""

    name: str
    """Its name in `poolgpu.backend`, `explain` and the profiler."""
    table: Mapping[type[Op], Callable[..., list[Tensor]]]
    """The code for each class of op and its subclasses, called as `code(op, *operands)`."""

    def refusal(self, op: Op, operands: Operands) -> str | None:
        """Why `auto` must not give it this call, or None if it may.

        It may look at which operands there are, and at their dtypes. Sizes may be symbolic.
        """
        if entry_for(op, self.table) is None:
            return f"{self.name} has no code for {type(op).__name__}"
        return None

    def estimate(
        self, ops: Sequence[Op], planes: tuple[int, ...], dtype: torch.dtype, to_beat: float
    ) -> Estimate:
        """How long `ops` would take together on so many `planes`, the leading dimensions.

        Any time of `to_beat` or more loses, so it need not be exact.
        """
        return Estimate(0, f"{self.name} takes every op that it has code for")

    def run(self, op: Op, *operands: Any) -> Results:
        """The op's results. The operands are plain tensors, and no derivative is recorded."""
        op.check(operands, bounds)
        return self.compute(op, *operands)

    def compute(self, op: Op, *operands: Any) -> Any:
        """The results, for operands that have been checked."""
        return packed(op.trivial_results(operands[0]) or self.code_for(op)(op, *operands))

    def code_for(self, op: Op) -> Callable[..., list[Tensor]]:
        if (code := entry_for(op, self.table)) is None:
            raise NotImplementedError(f"{self.name} has no code for {type(op).__name__}")
        return code

    def explain(
        self, ops: Sequence[OpCall], input: Tensor, outputs: Sequence[Tensor], is_resident: bool
    ) -> Report:
        """What it would do for the `ops` of one call, without running them.

        The tensors may be meta tensors. It raises `DeviceError` if it cannot run them here.
        """
        return Report()

    # The next three see a user's call before autograd does. Under `auto`, the first of the
    # device's engines that has no `refusal` is asked, and for a shortcut those before it too.

    def shortcut(self, op: Op, operands: Operands, is_differentiated: bool) -> Shortcut | None:
        """It is asked only under `auto`, for plain tensors of which just the first may need a
        gradient, and not in forward mode or under `torch.func`."""
        return None

    def fused(self, op: Op, operands: Operands) -> Tensor | None:
        """While torch.compile traces: the result by torch's ops, which it may fuse with others."""
        return None

    def adapt(self, op: Op, operands: Operands, is_differentiated: bool) -> Op:
        """`op`, or an op of the engine's own that gives the same. Sizes may be symbolic."""
        return op


# An engine with memory of its own, such as a GPU that torch does not know, can keep tensors there.


class Resident(Protocol):
    """A tensor in an engine's own memory."""

    @property
    def view(self) -> Tensor:
        """A meta tensor that stands for it."""

    def download(self) -> Tensor: ...


class NeedsHostError(Exception):
    """A call on resident tensors needs the host too, as one that must be cut into pieces does."""


class ResidentCall(Protocol):
    """Runs the ops of one call on the views of resident tensors."""

    def add(self, resident: Any) -> Tensor:
        """Makes a `Resident` of this engine known, and gives its view."""

    def run(self, op: Op, *operands: Any) -> Results: ...

    def find(self, view: Tensor) -> Resident:
        """The resident tensor behind a result, or behind a view of one."""


class EngineWithMemory(Engine):
    def upload(self, x: Tensor) -> Resident:
        raise NotImplementedError

    def resident_call(self) -> ResidentCall:
        raise NotImplementedError
