"""The steps of a user's call. torch.compile takes them too, on fake tensors, and not in Dynamo."""

from functools import partial

from poolgpu._dispatch import autocast, autograd, routing, sharded, shortcuts
from poolgpu._export import lower
from poolgpu._ops.op import Op, Operands, Results, Run
from poolgpu._platform.recorders import exporting
from poolgpu._platform.torch_private import needs_dispatcher


def call(
    backend: str, op: Op, operands: Operands, is_tried: bool = False, is_compiled: bool = False
) -> Results:
    """`is_tried` says that no shortcut takes these very operands."""
    x = operands[0]
    if autocast.widens(op, x):
        operands, is_tried = (x := x.float(), *operands[1:]), False
    if exporting():
        return lower(op, *operands)
    may_try = backend == "auto" and not is_tried
    is_plain = may_try and not any(each is not None and needs_dispatcher(each) for each in operands)
    if is_plain and (results := shortcuts.attempt(op, operands, {})) is not None:
        return results
    engine = routing.first_engine(backend, op, operands)
    if (mesh := sharded.mesh_of(operands)) is not None:
        return sharded.call(partial(call, backend), mesh, op, operands)
    may_fuse = is_compiled and backend == "auto" and shortcuts.may_fuse(x)
    if may_fuse and (y := engine.fused(op, operands)) is not None:
        return y
    is_differentiated = autograd.differentiated(*operands)
    op = engine.adapt(op, operands, is_differentiated)
    return carry_out(partial(autograd.run, backend), op, operands, is_differentiated)


def carry_out(run: Run, op: Op, operands: Operands, is_differentiated: bool) -> Results:
    """What the user gets from `op`, for which `run` may have to run several ops."""
    op, operands = op.prepare(run, operands, is_differentiated)
    return op.finish(run, operands, run(op, *operands))
