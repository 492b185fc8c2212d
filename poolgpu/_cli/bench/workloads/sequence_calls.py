"""The calls on sequences in the `everyday` group: sentence embeddings, and a price series."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from poolgpu import functional as P
from poolgpu._cli.bench.workloads import inputs
from poolgpu._cli.bench.workloads.calls import Call, Filter, Function

_WAYS: dict[str, dict[str, Function]] = {
    "avg": {
        "a product and a sum": lambda x, mask: (x * mask).sum(1) / mask.sum(1),
        "a product of matrices": lambda x, mask: ((mask / mask.sum(1, True)).to(x).mT @ x)[:, 0],
    },
    "max": {
        "masked_fill and max": lambda x, mask: x.masked_fill(~mask, -torch.inf).max(1).values,
        "where and amax": lambda x, mask: x.where(mask, -torch.inf).amax(1),
    },
}


def of_tokens(op: Literal["avg", "max"]) -> Call:
    """Over each sentence's own tokens, for an input of `(sentences, tokens, features)`."""
    pool, ways = getattr(P, f"global_{op}_pool"), _WAYS[op]
    return Call(
        f"masked global {op}, dim=1",
        lambda x, mask: pool(x, dim=1, keepdim=False, mask=mask),
        reference=next(iter(ways.values())),
        other_peers={"by hand": ways},
    )


def sentences(shape: inputs.Shape, generator: Generator) -> list[Tensor]:
    """Tokens with no value twice, and a mask that keeps from an eighth to all of each sentence."""
    count, longest, _ = shape
    lengths = torch.randint(longest // 8, longest + 1, (count, 1, 1), generator=generator)
    return [*inputs.distinct(shape, generator), torch.arange(longest)[:, None] < lengths]


def rolling_deviation(kernel: int) -> Call:
    """With no correction, so that the first window, of one cell, has a value."""

    def reference(x: Tensor) -> Tensor:
        windows = F.pad(x, (kernel - 1, 0), value=torch.nan).unfold(-1, kernel, 1)
        slabs = windows.split(1 << 14, -2)
        return torch.cat([(s - s.nanmean(-1, True)).square().nanmean(-1).sqrt() for s in slabs], -1)

    return Call(
        f"std 1d {kernel}/1/causal",
        lambda x: P.std_pool(x, kernel, 1, "causal", correction=0),
        reference,
        filter=Filter("rolling std", 1, kernel, kernel // 2),
    )


def prices(shape: inputs.Shape, generator: Generator) -> list[Tensor]:
    """A geometric random walk from 100, whose steps are about a thousandth."""
    return [torch.randn(shape, generator=generator).mul(1e-3).cumsum(-1).exp().mul(100)]
