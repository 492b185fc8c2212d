"""Every pooling function by name: its *family*, which is what it computes, and its arguments."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

SLIDING = ("avg", "max", "lp", "min", "sum", "median")
"""The reducers that have a function for each rank, such as `avg_pool2d`, beside `avg_pool`."""
STATISTICS = ("var", "std", "quantile", "mode", "logsumexp", "soft", "blur")
"""Those that have only the function of any rank."""
GLOBAL = ("global_avg", "global_max", "global_lp", "global_min", "global_sum", "gem")
BOXES = ("roi_align", "roi_pool")
REGIONS = (*BOXES, "segment")
IN_TORCH = ("avg", "max", "lp", "adaptive_avg", "adaptive_max", "fractional", "unpool")
FAMILIES = tuple(dict.fromkeys((*SLIDING, *IN_TORCH, *GLOBAL, *STATISTICS)))
"""Those whose windows follow from the input's shape, which is all but `REGIONS`."""
Spelling = Literal["torch", "furnace", "onnx", "any_rank"]
SPELLINGS: tuple[Spelling, ...] = get_args(Spelling)


class Function(NamedTuple):
    family: str
    spelling: Spelling
    rank: int | None
    """How many axes it pools. None if the call decides."""
    positional: str = ""
    """The arguments after the input that need no keyword, with spaces between."""
    has_indices: bool = False
    """Whether it returns indices without being asked."""


_Entries = Iterator[tuple[str, Function]]
_WINDOW = "kernel_size stride padding"
_FURNACE = "kernelSize stride padding kernelSizes strides paddings"
_FIRST = {"lp": "norm_type ", "quantile": "q "}


def _of_rank(rank: int) -> _Entries:
    extreme = f"{_WINDOW} dilation ceil_mode return_indices"
    fractional = "kernel_size output_size output_ratio return_indices _random_samples"
    divisor = " divisor_override" if rank > 1 else ""
    for stem, family, positional in (
        ("avg_pool", "avg", f"{_WINDOW} ceil_mode count_include_pad{divisor}"),
        ("max_pool", "max", extreme),
        ("min_pool", "min", extreme),
        ("lp_pool", "lp", "norm_type kernel_size stride ceil_mode"),
        ("sum_pool", "sum", f"{_WINDOW} ceil_mode"),
        ("median_pool", "median", f"{_WINDOW} ceil_mode"),
        ("adaptive_avg_pool", "adaptive_avg", "output_size"),
        ("adaptive_max_pool", "adaptive_max", "output_size return_indices"),
        ("fractional_max_pool", "fractional", fractional),
        ("max_unpool", "unpool", f"indices {_WINDOW} output_size"),
    ):
        if family == "fractional" and rank == 1:
            continue
        yield f"{stem}{rank}d", Function(family, "torch", rank, positional)
        if "max_pool" in stem:
            yield f"{stem}{rank}d_with_indices", Function(family, "torch", rank, positional, True)
    yield from _furnace(rank)
    yield f"maxpool{rank}di", Function("max", "furnace", rank, _FURNACE, True)
    unpool = f"indices {_FURNACE} outputSize"
    yield f"maxunpool{rank}d", Function("unpool", "furnace", rank, unpool)


def _furnace(rank: int | None) -> _Entries:
    for family, first in (("avg", ""), ("max", ""), ("lp", "p ")):
        name = f"{family}pool{rank}d" if rank else f"{family}pool"
        yield name, Function(family, "furnace", rank, first + _FURNACE)


def _entries() -> _Entries:
    for rank in (1, 2, 3):
        yield from _of_rank(rank)
    yield from _furnace(None)
    for family in SLIDING + STATISTICS:
        yield f"{family}_pool", Function(family, "any_rank", None, _FIRST.get(family, "") + _WINDOW)
    for family in GLOBAL:
        positional = {"global_lp": "p", "gem": "p eps"}.get(family, "")
        yield f"{family}_pool", Function(family, "torch", None, positional)
    roi = "boxes output_size spatial_scale"
    yield "roi_align", Function("roi_align", "torch", None, f"{roi} sampling_ratio aligned")
    yield "roi_pool", Function("roi_pool", "torch", None, roi)
    yield "segment_pool", Function("segment", "torch", 1, "reduce")
    for family in ("avg", "max", "lp", "global_avg", "global_max", "global_lp"):
        yield f"onnx.{family.replace('avg', 'average')}_pool", Function(family, "onnx", None)
    yield "onnx.max_unpool", Function("unpool", "onnx", None, "indices")


FUNCTIONS = dict(_entries())
"""The names in `poolgpu.functional`, and as `onnx.NAME` the window operators of `poolgpu.onnx`."""


def public_function(name: object) -> Function:
    """The entry for a name that a user gave."""
    if not isinstance(name, str) or name not in FUNCTIONS or name.startswith("onnx."):
        raise ValueError(
            f"{name!r} is not the name of a function in poolgpu.functional, such as 'max_pool2d'"
        )
    return FUNCTIONS[name]
