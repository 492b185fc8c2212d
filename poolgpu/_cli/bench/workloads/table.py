"""The benchmark's workloads. A new one is a line here, and perhaps a new `Call`."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Final

import torch

from poolgpu._cli.bench.results import TINY
from poolgpu._cli.bench.workloads import (
    calls,
    inputs,
    region_calls,
    segment_calls,
    sequence_calls,
    statistic_calls,
)
from poolgpu._cli.bench.workloads.calls import Call, adaptive, lp, sliding
from poolgpu._cli.bench.workloads.inputs import Draw, Shape
from poolgpu._cli.bench.workloads.models import MODELS, Model
from poolgpu._cli.bench.workloads.statistic_calls import erosion, masked_average
from poolgpu._cli.bench.workloads.workload import Workload
from poolgpu._cli.errors import CommandError

AMP = "amp"
"""The group for accelerators. On a CPU it runs only if a filter names it."""
ROUND_TRIP: Final = "empty round trip"
SWEEP_KERNELS = (3, 5, 7, 9, 13, 17, 25, 33, 49, 65, 95, 127, 191, 255)
SWEEP_BASE = 9
SWEEP_TORCH_UP_TO = 25
"""torch's time grows with the window's area, to about a minute a call at the sweep's end."""

RANK_KERNELS = (3, 5, 7, 9, 15, 21, 31)
"""The medians and quantiles that peers are timed on. The sizes between show any cliff."""


def _group(group: str, *rows: tuple[str, Call, Shape]) -> dict[str, Workload]:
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


def _amp() -> Iterator[Workload]:
    """As mixed-precision training has them."""
    row = partial(Workload, AMP, dtype=torch.bfloat16, layout=torch.channels_last, peers="no ORT")
    for name, like in (
        ("ResNet stem", _SMALL["ResNet stem"]),
        ("VGG", _SMALL["VGG"]),
        ("DenseNet", _SMALL["DenseNet"]),
        ("PoolFormer", _SMALL["Inception"]),
    ):
        yield row(name, like.call, like.shape, batch=256)
    yield row("YOLO SPPF", sliding("max", 2, 5, 1, 2), (16, 256, 20, 20), batch=512)


def _variant(original: Workload, group: str, change: str) -> Workload:
    name = f"{original.name}, {change}"
    return replace(original, group=group, name=name, peers="no ORT", baseline=original)


def _statistics() -> Iterator[Workload]:
    row = partial(Workload, "statistics", draw=inputs.distinct)
    disk = row("disk 31", statistic_calls.disk_max(31), (1, 1, 1024, 1024))
    yield disk
    yield replace(disk, name="disk 63", call=statistic_calls.disk_max(63), baseline=disk)

    maps = (8, 1, 352, 352)
    std = row("std 31", statistic_calls.deviation(31), maps)
    yield std
    yield row("std 101", statistic_calls.deviation(101, False), maps, baseline=std)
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
    yield row("blur", statistic_calls.blur(), (16, 64, 112, 112), draw=inputs.noise)
    labels = row("label map", statistic_calls.mode(4), (8, 1, 512, 512), torch.int64)
    yield replace(labels, draw=inputs.label_map, backward=False)


def _tenfold(original: Workload, channels: int, draw: Draw) -> Workload:
    """Ten times the boxes, or the segments and their cells. Few channels keep its check small."""
    first, _, *sides = original.shape
    base = replace(original, name="a tenth", shape=(first, channels, *sides), peers="none")
    shape = base.shape if sides else (10 * first, channels)
    name = f"{original.name}, tenfold"
    return replace(base, name=name, shape=shape, draw=draw, baseline=base)


def _regions() -> Iterator[Workload]:
    row = partial(Workload, "regions")
    align, pool = region_calls.roi_align(7, samples=2), region_calls.roi_pool(7)
    head = row("box head", align, (1, 256, 200, 304), draw=partial(inputs.boxes, 1000))
    yield from (head, _tenfold(head, 32, partial(inputs.boxes, 10_000)))
    masks = region_calls.roi_align(14, aligned=True)
    yield row("mask head", masks, (2, 256, 100, 152), draw=partial(inputs.boxes, 128))
    whole_cells = partial(inputs.boxes, grain=1)
    fast = row("Fast R-CNN", pool, (1, 512, 38, 50), draw=partial(whole_cells, 300))
    # With 100 MB of such small maps, the result would take 8 GB.
    yield from (fast, _tenfold(replace(fast, batch=32), 32, partial(whole_cells, 3000)))

    for name, call, shape, count, is_sorted in (
        ("graph mean", partial(region_calls.segments, "mean"), (200_000, 128), 4096, True),
        ("graph max", partial(region_calls.segments, "max"), (200_000, 128), 4096, True),
        ("point pillars", partial(region_calls.segments, "max"), (120_000, 64), 12_000, False),
    ):
        draw = partial(inputs.segments, is_sorted=is_sorted)
        even = row(name, call(is_sorted), shape, draw=partial(draw, count))
        skewed = replace(_variant(even, "regions", "half in one"), peers="none")
        yield from (even, replace(skewed, draw=partial(draw, count, is_skewed=True)))
        yield _tenfold(even, 16, partial(draw, 10 * count))


def _sequences() -> Iterator[Workload]:
    row = partial(Workload, "everyday")
    tokens = partial(row, shape=(64, 256, 768), draw=sequence_calls.sentences)
    yield tokens("mean of tokens", sequence_calls.of_tokens("avg"))
    yield tokens("max of tokens", sequence_calls.of_tokens("max"))
    call, draw = sequence_calls.rolling_deviation(250), sequence_calls.prices
    narrow = row("float32", call, (1, 1, 10**6), draw=draw, backward=False)
    yield replace(narrow, name="price series", dtype=torch.float64, baseline=narrow)


def _segments() -> Iterator[Workload]:
    row, call = partial(Workload, "everyday"), segment_calls.by_index
    draw = partial(inputs.segments, is_sorted=False)
    yield row("graph readout", call("mean"), (15_000, 64), draw=partial(draw, 512, is_sorted=True))
    cells, odd = (200_000, 128), segment_calls.odd_segments
    for even, count in (
        (row("graph std", call("std"), cells, draw=partial(draw, 4096)), 4096),
        (row("graph logsumexp", call("logsumexp"), cells, draw=partial(draw, 4096)), 4096),
        (
            row("superpixels", call("median"), (10**6, 3), draw=partial(odd, 1000), backward=False),
            1000,
        ),
    ):
        skewed = replace(_variant(even, "everyday", "half in one"), peers="none")
        yield from (even, replace(skewed, draw=partial(draw, count, is_skewed=True)))
        yield _tenfold(even, even.shape[1] // 8 or 1, partial(draw, 10 * count))


def _volumes() -> Iterator[Workload]:
    call, draw = region_calls.roi_align_3d(7, samples=2), partial(inputs.boxes, 128)
    detector = Workload("everyday", "3d detector", call, (1, 64, 48, 64, 64), draw=draw)
    yield from (detector, _tenfold(detector, 8, partial(inputs.boxes, 1280)))


def _chain() -> Iterator[Workload]:
    for name, call, shape in (
        ("SPPF", calls.chain(sliding("max", 2, 5, 1, 2), 3), (16, 256, 20, 20)),
        ("pyramid", calls.chain(sliding("avg", 2, 2, 2, 0), 4), (2, 3, 1024, 1024)),
        ("blur", calls.chain(sliding("avg", 2, 3, 1, 1), 4, keeps=1), (2, 3, 1024, 1024)),
    ):
        plain = Workload("chain", "without to_device", call, shape, backward=False)
        yield replace(plain, name=name, call=calls.resident(call), baseline=plain)


def _sweep() -> Iterator[Workload]:
    def point(op: str, k: int) -> Workload:
        call = sliding(op, 2, k, 1, k // 2)
        return Workload("sweep", f"{op} k={k}", call, (1, 4, 512, 512), series=(op, k))

    for op, k in itertools.product(("max", "avg"), SWEEP_KERNELS):
        timed = replace(point(op, k), peers="no ORT", baseline=point(op, SWEEP_BASE))
        yield timed if k <= SWEEP_TORCH_UP_TO else replace(timed, peers="too slow")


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
        yield replace(odd, peers="no ORT")


_STEM, _LOSS = _SMALL["ResNet stem"], _LARGE["PraNet loss"]
_reduce, _beyond = partial(Workload, "reduce"), partial(Workload, "beyond", backward=False)
_tiny = partial(Workload, TINY, baseline=ROUND_TRIP, batch=1)

WORKLOADS: list[Workload | Model] = [
    *_SMALL.values(),
    *_amp(),
    *_LARGE.values(),
    _reduce("classifier head", adaptive("avg", 1, 7), (64, 2048, 7, 7)),
    _reduce("squeeze-excite", adaptive("avg", 1, 112), (16, 64, 112, 112)),
    _reduce("PSPNet", adaptive("avg", 6, 60), (2, 2048, 60, 60)),
    _reduce("CBAM", adaptive("max", 1, 56), (16, 256, 56, 56)),
    _reduce("retrieval", lp(3, 14, 14, is_global=True), (32, 2048, 14, 14), draw=inputs.positive),
    replace(_variant(_STEM, "layout", "channels_last"), layout=torch.channels_last),
    replace(_variant(_STEM, "layout", "bfloat16"), dtype=torch.bfloat16),
    replace(_variant(_LOSS, "layout", "float16"), dtype=torch.float16),
    _tiny("call overhead", sliding("avg", 2, 2, 2, 0), (1, 1, 8, 8)),
    _beyond("erosion", erosion(15), (1, 1, 1024, 1024), torch.bool, draw=inputs.few_holes),
    _beyond("median filter", statistic_calls.unpadded_median(5), (4, 3, 256, 256)),
    _beyond("masked mean", masked_average(15), (8, 1, 352, 352), draw=inputs.half_masked),
    _beyond("same padding", statistic_calls.same_max(), (16, 64, 112, 112)),
    *_statistics(),
    *_regions(),
    Workload(
        "everyday",
        "normalised convolution",
        masked_average(15, "weight"),
        (8, 1, 352, 352),
        draw=inputs.weighted,
    ),
    *_sequences(),
    *_segments(),
    *_volumes(),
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

    def matches(text: str, workload: Workload | Model) -> bool:
        key = text.lower()
        return workload.group == key if key in GROUPS else key in workload.label.lower()

    for text in filters:
        if not any(matches(text, workload) for workload in WORKLOADS):
            choices = "".join(
                f"\n  {group}: " + "; ".join(w.name for w in WORKLOADS if w.group == group)
                for group in GROUPS
            )
            raise CommandError(f"no group or workload matches {text!r}. The choices:{choices}")
    return [w for w in WORKLOADS if not filters or any(matches(text, w) for text in filters)]
