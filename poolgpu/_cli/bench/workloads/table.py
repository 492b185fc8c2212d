"""The benchmark's workloads, as data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from poolgpu._cli.bench.results import TINY
from poolgpu._cli.bench.workloads import calls, inputs, region_calls, statistic_calls
from poolgpu._cli.bench.workloads.calls import Call, adaptive, lp, sliding
from poolgpu._cli.bench.workloads.models import MODELS, Model
from poolgpu._cli.errors import CommandError

ROUND_TRIP: Literal["empty round trip"] = "empty round trip"
SWEEP_KERNELS = (3, 5, 7, 9, 13, 17, 25, 33, 49, 65, 95, 127, 191, 255)
SWEEP_BASE = 9
SWEEP_TORCH_UP_TO = 25
"""torch's time grows with the window's area, to about a minute a call at the sweep's end."""

RANK_KERNELS = (3, 5, 7, 9, 15, 21, 31)
"""The medians and quantiles that peers are timed on. The sizes between show any cliff."""


@dataclass(frozen=True, eq=False)
class Workload:
    """A call on one input, and what it is compared with."""

    group: str
    name: str
    call: Call
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    positive: bool = False
    masked: bool = False
    backward: bool = True
    peers: Literal["all", "torch", "too slow", "none"] = "all"
    """Whether ONNX Runtime joins torch. The call's other peers join unless it is "none"."""
    baseline: "Workload | Literal['empty round trip'] | None" = None
    """What poolgpu's time is set against, timed in turns with it so that drift cancels."""
    series: tuple[str, int] | None = None
    """The sweep's curve that this is a point of, and its kernel size."""
    draw: inputs.Draw | None = None
    """Makes the tensors, if they are not uniform noise."""
    repeat: inputs.Repeat = inputs.repeated
    measures_memory: bool = False

    @property
    def label(self) -> str:
        return f"{self.group}/{self.name}"

    def copies(self, device: torch.device) -> int:
        """How many copies of its inputs make the batch on `device`."""
        return 1 if self.group == TINY else inputs.copies_to_fill(self.shape, self.dtype, device)

    def inputs(self) -> list[Tensor]:
        """The same random tensors on every run."""
        generator = torch.Generator().manual_seed(0)
        if self.draw:
            x, *others = self.draw(self.shape, generator)
            return [x.to(self.dtype), *others]
        x = torch.rand(self.shape, generator=generator)
        if self.dtype == torch.bool:
            # So few holes that about half of a 15x15 erosion is left.
            return [x > 0.003]
        x = x.add_(0.1) if self.positive else x.sub_(0.5)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        x = x.to(self.dtype, memory_format=layout)
        return [x, torch.rand(self.shape, generator=generator) > 0.5] if self.masked else [x]


def _group(group: str, *rows: tuple[str, Call, tuple[int, ...]]) -> dict[str, Workload]:
    return {name: Workload(group, name, call, shape) for name, call, shape in rows}


_SMALL = _group(
    "small",
    ("VGG", sliding("max", 2, 2, 2, 0), (16, 64, 112, 112)),
    ("ResNet stem", sliding("max", 2, 3, 2, 1), (16, 64, 112, 112)),
    ("DenseNet", sliding("avg", 2, 2, 2, 0), (16, 128, 56, 56)),
    ("Inception", sliding("avg", 2, 3, 1, 1, count_include_pad=False), (16, 64, 56, 56)),
    ("CenterNet peaks", sliding("max", 2, 3, 1, 1), (4, 80, 128, 128)),
    ("C3D", sliding("max", 3, 2, 2, 0), (4, 64, 16, 56, 56)),
    ("clDice skeleton", sliding("max", 3, 3, 1, 1), (2, 1, 96, 96, 96)),
    ("1d ResNet", sliding("max", 1, 3, 2, 1), (64, 128, 1024)),
    ("L2 pooling", lp(2, 3, 2), (16, 64, 56, 56)),
)
_LARGE = _group(
    "large",
    ("YOLO SPP", sliding("max", 2, 13, 1, 6), (16, 256, 20, 20)),
    ("SuperPoint suppression", sliding("max", 2, 9, 1, 4), (1, 1, 1024, 1024)),
    ("PraNet loss", sliding("avg", 2, 31, 1, 15), (16, 1, 352, 352)),
    ("dark channel prior", sliding("max", 2, 35, 1, 17), (1, 3, 512, 512)),
    ("3d SSIM", sliding("avg", 3, 7, 1, 3), (2, 1, 96, 96, 96)),
    ("DLinear trend", sliding("avg", 1, 25, 1, 0), (32, 321, 360)),
    ("audio envelope", sliding("max", 1, 1921, 1, 960), (1, 1, 480000)),
)


def _reduce() -> Iterator[Workload]:
    yield from _group(
        "reduce",
        ("classifier head", adaptive("avg", 1, 7), (64, 2048, 7, 7)),
        ("squeeze-excite", adaptive("avg", 1, 112), (16, 64, 112, 112)),
        ("PSPNet", adaptive("avg", 6, 60), (2, 2048, 60, 60)),
        ("CBAM", adaptive("max", 1, 56), (16, 256, 56, 56)),
    ).values()
    call = lp(3, 14, 14, whole=True)
    yield Workload("reduce", "retrieval", call, (32, 2048, 14, 14), positive=True)


def _variant(original: Workload, group: str, change: str) -> Workload:
    name = f"{original.name}, {change}"
    return replace(original, group=group, name=name, peers="torch", baseline=original)


def _layout() -> Iterator[Workload]:
    stem, loss = _SMALL["ResNet stem"], _LARGE["PraNet loss"]
    yield replace(_variant(stem, "layout", "channels_last"), channels_last=True)
    yield replace(_variant(stem, "layout", "bfloat16"), dtype=torch.bfloat16)
    yield replace(_variant(loss, "layout", "float16"), dtype=torch.float16)


def _tiny() -> Iterator[Workload]:
    call = sliding("avg", 2, 2, 2, 0)
    yield Workload(TINY, "call overhead", call, (1, 1, 8, 8), baseline=ROUND_TRIP)


def _beyond() -> Iterator[Workload]:
    for workload in (
        Workload("beyond", "erosion", calls.erosion(15), (1, 1, 1024, 1024), torch.bool),
        Workload("beyond", "median filter", calls.median(5), (4, 3, 256, 256)),
        Workload("beyond", "masked mean", calls.masked_average(15), (8, 1, 352, 352), masked=True),
        Workload("beyond", "same padding", calls.same_max(), (16, 64, 112, 112)),
    ):
        yield replace(workload, backward=False, peers="torch")


def _statistics() -> Iterator[Workload]:
    row = partial(Workload, "statistics", draw=inputs.distinct, measures_memory=True)
    disk = row("disk 31", statistic_calls.disk_max(31), (1, 1, 1024, 1024))
    yield disk
    yield replace(disk, name="disk 63", call=statistic_calls.disk_max(63), baseline=disk)

    maps = (8, 1, 352, 352)
    std = row("std 31", statistic_calls.deviation(31, with_two_averages=True), maps)
    yield std
    yield row(
        "std 101", statistic_calls.deviation(101, with_two_averages=False), maps, baseline=std
    )
    average = row("average 31", sliding("avg", 2, 31, 1, 15), maps)
    yield row("logsumexp 31", statistic_calls.logsumexp(31), maps, baseline=average)
    yield row("soft 31", statistic_calls.soft(31), maps, baseline=average)

    image = (1, 1, 512, 512)
    for k in range(3, max(RANK_KERNELS) + 1, 2):
        median = row(f"median {k}", statistic_calls.median(k), image)
        yield median if k in RANK_KERNELS else replace(median, backward=False, peers="none")
    yield row("median 7, float64", statistic_calls.median(7), image, torch.float64)
    yield row("median 5x5x5", statistic_calls.median(5, rank=3), (1, 1, 64, 64, 64))
    for k in RANK_KERNELS:
        yield row(f"quantile {k}", statistic_calls.quartile(k), image)

    rolling = partial(statistic_calls.rolling_quantile, q=0.9)
    short = row("rolling 51", rolling(51), (1, 8, 100_000), draw=inputs.with_gaps)
    yield short
    yield replace(short, name="rolling 1001", call=rolling(1001), baseline=short)
    yield row("blur", statistic_calls.blur(), (16, 64, 112, 112), draw=None)
    labels = row("label map", statistic_calls.mode(4), (8, 1, 512, 512), torch.int64)
    yield replace(labels, draw=inputs.label_map, backward=False)


def _regions() -> Iterator[Workload]:
    row = partial(Workload, "regions", repeat=inputs.repeated_boxes, measures_memory=True)

    def tenfold(
        name: str, call: Call, shape: inputs.Shape, draws: Callable[[int], inputs.Draw]
    ) -> Workload:
        """Ten times the boxes or the cells, on fewer channels to keep the float64 check small."""
        base = row("a tenth", call, shape, draw=draws(1), peers="none")
        if len(shape) == 2:
            base = replace(base, repeat=inputs.repeated_segments)
            shape = (10 * shape[0], shape[1])
        return replace(base, name=f"{name}, tenfold", shape=shape, draw=draws(10), baseline=base)

    align, pool = region_calls.roi_align(7, samples=2), region_calls.roi_pool(7)
    yield row("box head", align, (1, 256, 200, 304), draw=inputs.boxes(1000))
    yield tenfold("box head", align, (1, 32, 200, 304), lambda n: inputs.boxes(1000 * n))
    masks = region_calls.roi_align(14, aligned=True)
    yield row("mask head", masks, (2, 256, 100, 152), draw=inputs.boxes(128))
    cells = partial(inputs.boxes, whole_cells=True)
    yield row("Fast R-CNN", pool, (1, 512, 38, 50), draw=cells(300))
    yield tenfold("Fast R-CNN", pool, (1, 32, 38, 50), lambda n: cells(300 * n))

    def segments(
        name: str, reduce: str, shape: inputs.Shape, count: int, is_sorted: bool
    ) -> Iterator[Workload]:
        call = region_calls.segments(reduce, is_sorted)
        draw = partial(inputs.segments, is_sorted=is_sorted)
        even = row(name, call, shape, draw=draw(count), repeat=inputs.repeated_segments)
        yield even
        skewed = replace(even, name=f"{name}, half in one", draw=draw(count, is_skewed=True))
        yield replace(skewed, peers="none", baseline=even)
        yield tenfold(name, call, (shape[0], 16), lambda n: draw(count * n))

    yield from segments("graph mean", "mean", (200_000, 128), 4096, is_sorted=True)
    yield from segments("graph max", "max", (200_000, 128), 4096, is_sorted=True)
    yield from segments("point pillars", "max", (120_000, 64), 12_000, is_sorted=False)


def _chain() -> Iterator[Workload]:
    for name, call, shape in (
        ("SPPF", calls.chain(sliding("max", 2, 5, 1, 2), 3), (16, 256, 20, 20)),
        ("pyramid", calls.chain(sliding("avg", 2, 2, 2, 0), 4), (2, 3, 1024, 1024)),
        ("blur", calls.chain(sliding("avg", 2, 3, 1, 1), 4, keeps=1), (2, 3, 1024, 1024)),
    ):
        plain = Workload("chain", "without to_device", call, shape, backward=False, peers="torch")
        yield replace(plain, name=name, call=calls.resident(call), baseline=plain)


def _sweep() -> Iterator[Workload]:
    for op in ("max", "avg"):
        points = {
            k: Workload(
                "sweep",
                f"{op} k={k}",
                sliding(op, 2, k, 1, k // 2),
                (1, 4, 512, 512),
                peers="torch" if k <= SWEEP_TORCH_UP_TO else "too slow",
                series=(op, k),
            )
            for k in SWEEP_KERNELS
        }
        for point in points.values():
            yield replace(point, baseline=points[SWEEP_BASE])


def _cliffs() -> Iterator[Workload]:
    originals = _SMALL | _LARGE
    for original in originals.values():
        shape = (*original.shape[:2], *(size + 1 for size in original.shape[2:]))
        yield replace(_variant(original, "cliffs", "one cell more"), shape=shape, peers="none")
    for name in ("DenseNet", "YOLO SPP", "PraNet loss"):
        batch, *rest = originals[name].shape
        larger = _variant(originals[name], "cliffs", "ten times the batch")
        yield replace(larger, shape=(10 * batch, *rest), peers="none")
    for odd in _group(
        "cliffs",
        ("one long row, max", sliding("max", 1, 3, 2, 1), (1, 1, 4_000_001)),
        ("one long row, avg", sliding("avg", 1, 63, 1, 31), (1, 1, 2_000_001)),
        ("tiny planes, max", sliding("max", 2, 3, 1, 1), (128, 512, 5, 5)),
        ("tiny planes, avg", sliding("avg", 2, 2, 2, 0), (128, 512, 6, 6)),
        ("wide window, stride 2", sliding("max", 2, 15, 2, 7), (4, 2, 512, 512)),
        ("wide window, stride 4", sliding("avg", 2, 31, 4, 15), (4, 2, 512, 512)),
        ("dilation 2", sliding("max", 2, 3, 1, 1, dilation=2), (8, 64, 56, 56)),
        ("wide window, dilation 3", sliding("max", 2, 9, 1, 4, dilation=3), (2, 2, 512, 512)),
    ).values():
        yield replace(odd, peers="torch")


WORKLOADS: list[Workload | Model] = [
    *_SMALL.values(),
    *_LARGE.values(),
    *_reduce(),
    *_layout(),
    *_tiny(),
    *_beyond(),
    *_statistics(),
    *_regions(),
    *_chain(),
    *_sweep(),
    *_cliffs(),
    *MODELS,
]
GROUPS = list(dict.fromkeys(workload.group for workload in WORKLOADS))


def select(filters: Sequence[str]) -> list[Workload | Model]:
    """The workloads that any filter matches, or all of them if there is no filter.

    A group's name matches that group alone. Anything else matches a part of `group/name`.
    """
    chosen: set[Workload | Model] = set()
    for text in filters:
        key = text.lower()
        if key in GROUPS:
            found = [workload for workload in WORKLOADS if workload.group == key]
        else:
            found = [workload for workload in WORKLOADS if key in workload.label.lower()]
        if not found:
            choices = "".join(
                f"\n  {group}: " + "; ".join(w.name for w in WORKLOADS if w.group == group)
                for group in GROUPS
            )
            raise CommandError(f"no group or workload matches {text!r}. The choices:{choices}")
        chosen.update(found)
    return [workload for workload in WORKLOADS if workload in chosen or not filters]
