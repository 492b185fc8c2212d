"""The segments of the `everyday` group. Each call takes the cells, the lengths and the index."""

from typing import Literal

import numpy as np
import torch
from torch import Generator, Tensor

from poolgpu import functional as P
from poolgpu._cli.bench.optional import imported
from poolgpu._cli.bench.workloads import inputs
from poolgpu._cli.bench.workloads.calls import Call, Function

Statistic = Literal["mean", "std", "logsumexp", "median"]


def _scattered(x: Tensor, lengths: Tensor, index: Tensor, reduce: str = "sum") -> Tensor:
    start = x.new_full((len(lengths), x.shape[1]), 0 if reduce == "sum" else -torch.inf)
    return start.scatter_reduce_(0, index[:, None].expand_as(x), x, reduce)


def _mean(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
    """As PyTorch Geometric does it."""
    counts = x.new_zeros(len(lengths)).scatter_add_(0, index, x.new_ones(len(x)))
    sums = x.new_zeros(len(lengths), x.shape[1]).scatter_add_(0, index[:, None].expand_as(x), x)
    return sums / counts.clamp(min=1)[:, None]


def _std(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
    deviations = x - (_scattered(x, lengths, index) / lengths[:, None]).index_select(0, index)
    return (_scattered(deviations.square(), lengths, index) / (lengths[:, None] - 1)).sqrt()


def _logsumexp(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
    top = _scattered(x.detach(), lengths, index, "amax")
    return _scattered((x - top.index_select(0, index)).exp_(), lengths, index).log() + top


def _median(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
    return torch.stack([own.median(0).values for own in x[index.argsort()].split(lengths.tolist())])


def _scipy(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
    median, labels = imported("scipy.ndimage").median, np.arange(len(lengths))
    return torch.tensor(np.stack([median(each, index.numpy(), labels) for each in x.numpy().T], 1))


def _pandas(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
    frame = imported("pandas").DataFrame(x.numpy(), copy=False)
    return torch.tensor(frame.groupby(index.numpy()).median().to_numpy().copy())


_WAYS: dict[Statistic, tuple[Function, dict[str, dict[str, Function]]]] = {
    "mean": (_mean, {"scatter_add": {"and a count": _mean}}),
    "std": (_std, {"scatter_reduce": {"two passes": _std}}),
    "logsumexp": (_logsumexp, {"scatter_reduce": {"two passes": _logsumexp}}),
    "median": (_median, {"scipy": {"ndimage.median": _scipy}, "pandas": {"groupby": _pandas}}),
}
"""Each statistic's reference, and its peers."""


def by_index(reduce: Statistic) -> Call:
    def ours(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
        return P.segment_pool(x, reduce, index=index, size=len(lengths))

    (reference, peers), text = _WAYS[reduce], f"segment {reduce} by index"
    return Call(text, ours, reference, other_peers=peers, repeat=inputs.repeated_segments)


def odd_segments(count: int, shape: inputs.Shape, generator: Generator) -> list[Tensor]:
    """As `inputs.segments`, with odd lengths: of an even one, the peers take two cells' mean."""
    cells = shape[0]
    lengths = torch.full((count,), (cells // count - 1) | 1)
    lengths[: (cells - int(lengths.sum())) // 2] += 2
    index = torch.repeat_interleave(lengths)[torch.randperm(cells, generator=generator)]
    return [*inputs.noise(shape, generator), lengths, index]
