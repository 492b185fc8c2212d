"""Indices may point anywhere, so each chunk of targets meets each chunk of sources."""

from torch import Tensor

from poolgpu._engines.webgpu.chunking.one_window import FillEmpty, Operands
from poolgpu.shaders._problem import Operand, PassAxis, Problem

_LEAST_CHANNELS = 8
"""Chunks are short enough for a piece to keep this many channels together."""


def fill_indexed(
    fill: FillEmpty,
    problem: Problem,
    operands: Operands,
    results: list[Tensor],
    binding_bytes: int,
    has_data: bool,
) -> None:
    """`problem`'s first axis is indexed. A chunk starts from what the one before it left."""
    (result,), (source,), axis = results, problem.sources, problem.axes[0]
    length = max(1, binding_bytes // 8 // min(problem.channels, _LEAST_CHANNELS))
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
                if has_data and not _may_name(own["index"], part):
                    continue
                stage, own["prior"] = stage._replace(sides=(*problem.sides, prior)), place
            fill(stage, own, [place])


def _may_name(index: Tensor, axis: PassAxis) -> bool:
    """Whether an index may name a cell of `axis`. Pooling's indices name few chunks each."""
    return bool(((index >= axis.begin) & (index < axis.begin + axis.size)).any())
