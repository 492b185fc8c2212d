"""The steps of a user's call. torch.compile takes them too, on fake tensors, and not in Dynamo."""

from functools import partial

from poolgpu._dispatch import autocast, autograd, profiler, routing, sharded
from poolgpu._export import lower
from poolgpu._ops.op import Op, Operands, Results, Run
from poolgpu._platform.recorders import exporting
from poolgpu._platform.torch_private import is_profiling


def call(backend: str, op: Op, operands: Operands) -> Results:
    x, is_differentiated = operands[0], autograd.differentiated(*operands)
    if autocast.widens(op, x):
        operands = (x := x.float(), *operands[1:])
    if exporting():
        return lower(op, *operands)
    engine = routing.first_engine(backend, op, operands)
    if backend == "auto" and (pool := engine.shortcut(op, operands, is_differentiated)):
        return profiler.shortcut(engine.name, pool, op, x) if is_profiling() else pool(x)
    if (mesh := sharded.mesh_of(operands)) is not None:
        return sharded.call(partial(call, backend), mesh, op, operands)
    op = engine.adapt(op, operands, is_differentiated)
    return carry_out(partial(autograd.run, backend), op, operands, is_differentiated)


def carry_out(run: Run, op: Op, operands: Operands, is_differentiated: bool) -> Results:
    """What the user gets from `op`, for which `run` may have to run several ops."""
    op, operands = op.prepare(run, operands, is_differentiated)
    return op.finish(run, operands, run(op, *operands))
