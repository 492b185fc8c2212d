"""Cuts an indexed axis into ranges. Every range of targets may need every range of sources."""

from torch import Tensor

from poolgpu._engines.webgpu.chunking.one_window import Fill
from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.tensors import Tensors
from poolgpu.shaders._problem import Operand, PassAxis, Problem

_LEAST_CHANNELS = 8
"""Ranges are short enough for a piece to keep this many channels together."""


def fill_indexed(fill: Fill, problem: Problem, operands: Tensors, results: list[Tensor]) -> None:
    """`problem`'s first axis is indexed. Each range of sources updates the `prior` result."""
    (result,), (source,), axis = results, problem.sources, problem.axes[0]
    length = max(
        1, get_device().limits.binding_bytes // 8 // min(problem.channels, _LEAST_CHANNELS)
    )
    prior = Operand("prior", problem.targets[0].format, "prior")
    for written in range(0, axis.writes, length):
        place = result[:, written : written + length]
        own = {o.buffer: operands[o.buffer][:, written : written + length] for o in problem.sides}
        for read in range(0, axis.reads, length):
            own[source.buffer] = operands[source.buffer][:, read : read + length]
            reads, writes = own[source.buffer].shape[1], place.shape[1]
            if axis.transposed:
                part = axis._replace(size=writes, out=reads, begin=written, skip=read)
            else:
                part = axis._replace(size=reads, out=writes, begin=read)
            stage = problem.with_axis(0, part)
            if read:
                if not _may_name(own["index"], part):
                    continue
                stage, own["prior"] = stage._replace(sides=(*problem.sides, prior)), place
            fill(stage, own, [place])


def _may_name(index: Tensor, axis: PassAxis) -> bool:
    """Whether an index may name a cell of `axis`. Pooling's indices stay in few ranges."""
    return index.is_meta or bool(((index >= axis.begin) & (index < axis.begin + axis.size)).any())
