"""The steps of a user's call. torch.compile takes them too, on fake tensors, and not in Dynamo."""

from functools import partial

from poolgpu._dispatch import autocast, autograd, routing, sharded, shortcuts
from poolgpu._engines.base import DeclinedError, Engine, Shortcut
from poolgpu._export import lower
from poolgpu._ops.op import Op, Operands, Results, Run
from poolgpu._platform.recorders import exporting

Memo = dict[bool, tuple[Engine, Shortcut] | None]
"""For an op on tensors of one form: with and without a gradient, any shortcut and its engine."""


def call(
    backend: str, op: Op, operands: Operands, memo: Memo | None = None, is_compiled: bool = False
) -> Results:
    x, is_differentiated = operands[0], autograd.differentiated(*operands)
    if autocast.widens(op, x):
        operands, memo = (x := x.float(), *operands[1:]), None
    if exporting():
        return lower(op, *operands)
    if backend == "auto" and shortcuts.may_take(operands, is_differentiated):
        memo = {} if memo is None else memo
        if is_differentiated not in memo:
            memo[is_differentiated] = routing.shortcut(op, operands, is_differentiated)
        if found := memo[is_differentiated]:
            try:
                return shortcuts.take(*found, op, operands)
            except DeclinedError:
                pass
    engine = routing.first_engine(backend, op, operands)
    if (mesh := sharded.mesh_of(operands)) is not None:
        return sharded.call(partial(call, backend), mesh, op, operands)
    may_fuse = is_compiled and backend == "auto" and shortcuts.may_fuse(x)
    if may_fuse and (result := engine.fused(op, operands)) is not None:
        return result
    op = engine.adapt(op, operands, is_differentiated)
    return carry_out(partial(autograd.run, backend), op, operands, is_differentiated)


def carry_out(run: Run, op: Op, operands: Operands, is_differentiated: bool) -> Results:
    """What the user gets from `op`, for which `run` may have to run several ops."""
    op, operands = op.prepare(run, operands, is_differentiated)
    return op.finish(run, operands, run(op, *operands))
