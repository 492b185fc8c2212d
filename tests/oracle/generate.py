"""Random valid calls.

Only `randint` and `choice` are asked of the generator, and the lowest draw is always the simplest,
so that hypothesis can stand in for `random.Random` and shrink what it finds.
"""

import math
from dataclasses import dataclass, replace

from tests.oracle.call import Call, Exponent, Indices, Mask, Samples
from tests.oracle.dialects import understand
from tests.oracle.inputs import LAYOUTS
from tests.oracle.reference import INTEGERS, REDUCERS
from tests.oracle.windows import Refused

SLIDING = tuple(name for name, reducer in REDUCERS.items() if reducer.slides)
ASSOCIATIVE = tuple(family for family in SLIDING if family != "median")
GLOBAL = ("global_avg", "global_max", "global_lp", "gem")
FAMILIES = (*SLIDING, "adaptive_avg", "adaptive_max", "fractional", "unpool", *GLOBAL)
SPELLINGS = ("torch", "furnace", "onnx")
FLOATS = ("float32", "float16", "bfloat16", "float64")
OPTIONS = ("same", "pairs", "padding_mode", "dilation", "mask", "exact_fit", "absolute")
OPTIONS += ("wide_pads",)  # ONNX's `pads`, as large as the dilated kernel or larger.

_SPELT = {
    "torch": FAMILIES,
    "furnace": ("avg", "max", "lp", "unpool"),
    "onnx": ("avg", "max", "lp", "unpool", "global_avg", "global_max", "global_lp"),
}
_EXACT = ("max", "min", "median", "adaptive_max", "global_max", "fractional", "unpool")
_POWERS = (2, 1, 3, 2.0, 4, 1.5, 0.5, 8, -1, -2, -0.5, math.inf, -math.inf)


@dataclass(frozen=True)
class Knobs:
    """What `random_call` may draw. A pair of ints is a range that includes both ends."""

    families: tuple[str, ...] = FAMILIES
    spellings: tuple[str, ...] = SPELLINGS
    ranks: tuple[int, ...] = (1, 2, 3)
    """Pooled axes. Above 3 needs a global family, or the `furnace` or `onnx` spelling."""
    dtypes: tuple[str, ...] = ("float32",)
    layouts: tuple[str, ...] = LAYOUTS
    options: tuple[str, ...] = OPTIONS
    """Options beyond torch. With none, torch can run a `torch` spelling of its own families."""
    option_percent: int = 30
    """How often each option is used."""
    batch: tuple[int, int] = (1, 2)
    channels: tuple[int, int] = (1, 5)
    size: tuple[int, int] = (1, 12)
    """The length of a pooled axis. It may come out longer, where the window needs that."""
    kernel: tuple[int, int] = (1, 5)
    stride: tuple[int, int] = (1, 4)
    dilation: tuple[int, int] = (1, 3)
    square_percent: int = 30
    """How often the kernel, or the stride, is the same on every axis."""
    work: int = 100_000
    """The most planes x outputs x taps. Larger calls are drawn again."""
    least_work: int = 0
    """The least, for calls that are to be too large for the general shader."""


def random_call(rng, knobs=None):
    """A valid `Call` within `knobs`, drawn from `rng`, a `random.Random`."""
    knobs = knobs or Knobs()
    kinds = [
        (family, spelling, rank)
        for family in knobs.families
        for spelling in knobs.spellings
        for rank in knobs.ranks
        if _exists(family, spelling, rank) and _dtypes(family, knobs)
    ]
    if not kinds:
        raise ValueError(f"no function suits {knobs}")
    family, spelling, rank = rng.choice(kinds)
    dtype, layout = rng.choice(_dtypes(family, knobs)), rng.choice(knobs.layouts)
    for attempt in range(500):
        # Later attempts draw from the low ends of the ranges, where calls are small.
        shrink = 1 if knobs.least_work else 1 + attempt // 4
        draw = _Draw(rng, knobs, family, spelling, rank, dtype, shrink)
        function, shape, arguments = draw.call()
        call = Call(function, shape, arguments, dtype, layout)
        if _suits(call, knobs):
            return call
    raise ValueError(f"no {family} call of rank {rank} fits in {knobs}")


def reshaped(call, rng, knobs=None):
    """The same function, arguments and dtype on an input of another shape and layout."""
    knobs = knobs or Knobs()
    pooled = understand(call.function, call.shape, call.arguments).axes
    fixed = {"output_size", "outputSize", "output_ratio"} & set(call.arguments)
    arguments = call.arguments
    for _ in range(8):
        shape = list(call.shape)
        for axis, size in enumerate(shape):
            if axis in pooled and (not fixed or "adaptive" in call.function):
                shape[axis] = max(1, size + rng.randint(-2, 4))
            elif axis == 0 and axis not in pooled and not fixed:
                shape[axis] = max(1, rng.randint(*knobs.batch))
        if "mask" in arguments:
            arguments = arguments | {"mask": _mask(rng, shape)}
        other = replace(call, shape=tuple(shape), arguments=arguments)
        if _suits(other, knobs):
            return replace(other, layout=rng.choice(knobs.layouts))
    return replace(call, layout=rng.choice(knobs.layouts))


def _exists(family, spelling, rank):
    if family not in _SPELT[spelling] or (family == "fractional" and rank == 1):
        return False
    if family in GLOBAL:
        return rank <= 6
    return rank <= 3 or spelling == "onnx" or (spelling == "furnace" and family != "unpool")


def _dtypes(family, knobs):
    integers = REDUCERS[family].integers if family in SLIDING else INTEGERS * (family in _EXACT)
    return [dtype for dtype in knobs.dtypes if dtype in FLOATS + integers]


def _suits(call, knobs):
    try:
        problem = understand(call.function, call.shape, call.arguments)
    except Refused:
        return False
    return knobs.least_work <= max(problem.work, math.prod(call.shape)) <= knobs.work


def _mask(rng, shape):
    shape = [1 if rng.randint(0, 3) == 3 else size for size in shape]
    dropped = rng.choice((0, 0, 1, 2))
    dtype = rng.choice(("bool", "bool", "float32", "uint8", "int64", "float16", "float64"))
    return Mask(tuple(shape[dropped:]), dtype)


class _Draw:
    """One attempt at a call."""

    def __init__(self, rng, knobs, family, spelling, rank, dtype, shrink):
        self.rng, self.knobs, self.shrink = rng, knobs, shrink
        self.family, self.spelling, self.rank, self.dtype = family, spelling, rank, dtype
        self.arguments = {}

    def call(self):
        make = self.sliding
        if self.family not in SLIDING:
            name = "whole" if self.family in GLOBAL else self.family.split("_")[0]
            make = getattr(self, name)
        function, shape = make()
        return function, tuple(shape), self.arguments

    def chance(self, percent):
        return self.rng.randint(0, 99) >= 100 - percent

    def option(self, name):
        return name in self.knobs.options and self.chance(self.knobs.option_percent)

    def maybe(self, name, values, percent=50):
        if self.chance(percent):
            self.arguments[name] = self.rng.choice(values)

    def within(self, limits):
        low, high = limits
        return self.rng.randint(low, low + (high - low) // self.shrink)

    def each(self, limits, square=True):
        if square and self.chance(self.knobs.square_percent):
            return (self.within(limits),) * self.rank
        return tuple(self.within(limits) for _ in range(self.rank))

    def spell(self, values):
        """One int for all the axes where that will do, most of the time."""
        alike = len(set(values)) == 1 and isinstance(values[0], int | float)
        return values[0] if alike and not self.chance(25) else tuple(values)

    def shape(self, sizes, may_drop_batch=True):
        batch, channels = self.within(self.knobs.batch), self.within(self.knobs.channels)
        unbatched = may_drop_batch and self.spelling != "onnx" and batch and self.chance(15)
        return (channels, *sizes) if unbatched else (batch, channels, *sizes)

    def sizes(self):
        return self.each(self.knobs.size, square=False)

    def add_mask(self, shape):
        if self.spelling != "onnx" and self.option("mask"):
            self.arguments["mask"] = _mask(self.rng, shape)

    def sliding(self):
        kernel = self.each(self.knobs.kernel)
        low, high = self.knobs.stride
        tiled = low <= min(kernel) and max(kernel) <= high and self.chance(25)
        stride = kernel if tiled else self.each(self.knobs.stride)
        dilated = self.option("dilation") or (self.family == "max" and self.chance(25))
        dilation = self.each(self.knobs.dilation) if dilated else (1,) * self.rank
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
        padding = self.padding(kernel, spans)
        ceil_mode, exact_fit = self.chance(35), self.spelling != "onnx" and self.option("exact_fit")

        sizes = list(self.sizes())
        if padding != "same":
            for axis, pad in enumerate((0,) * self.rank if padding == "valid" else padding):
                tight = spans[axis] - (2 * pad if isinstance(pad, int) else sum(pad))
                # Under `ceil_mode` a window may be longer than its input, but torch's is not in 3d.
                short = ceil_mode * (stride[axis] - 1)
                plain = not self.knobs.options and self.rank == 3 and self.family != "max"
                sizes[axis] = max(sizes[axis], kernel[axis] if plain else tight - short)
                sizes[axis] += (tight - sizes[axis]) % stride[axis] * exact_fit
        if self.spelling == "onnx":
            return self.onnx(kernel, stride, dilation, padding, ceil_mode), self.shape(sizes)

        function, shape = self.name_window(kernel, stride, padding, sizes)
        wanted = {"dilation": dilated and self.spell(dilation), "ceil_mode": ceil_mode}
        self.arguments |= {k: v for k, v in (wanted | {"exact_fit": exact_fit}).items() if v}
        self.add_mask(shape)
        self.add_padding_mode()
        self.add_reducer_arguments(function)
        return function, shape

    def padding(self, kernel, spans):
        if self.option("same"):
            return self.rng.choice(("same", "same", "same", "valid"))
        if self.spelling == "onnx" and self.family != "unpool" and self.option("wide_pads"):
            most = [self.rng.choice((span, 2 * span + 1, span + 20)) for span in spans]
            return tuple((self.rng.randint(0, n), self.rng.randint(0, n)) for n in most)
        torch_has_none = self.family == "lp" and self.spelling == "torch" and not self.knobs.options
        if torch_has_none or not self.chance(70):
            return (0,) * self.rank
        pairs = self.option("pairs")
        halves = [n // 2 for n in (spans if "dilation" in self.knobs.options else kernel)]
        if not pairs and self.chance(40):
            return tuple(halves)
        return tuple(
            (self.rng.randint(0, span - 1), self.rng.randint(0, span - 1))
            if pairs and not self.chance(20)
            else self.rng.randint(0, half)
            for span, half in zip(spans, halves, strict=True)
        )

    def name_window(self, kernel, stride, padding, sizes):
        """Spell the kernel, stride and padding, and give the function and the input's shape."""
        stem = {"unpool": "max_unpool"}.get(self.family, f"{self.family}_pool")
        function, shape = f"{stem}{self.rank}d", self.shape(sizes, self.rank <= 3)
        names = ("kernel_size", "stride", "padding")
        if self.spelling == "furnace":
            function = function.replace("_", "")
            names = [
                self.rng.choice(spellings)
                for spellings in (
                    ("kernelSize", "kernelSizes", "kernel_size"),
                    ("stride", "strides"),
                    ("padding",) if isinstance(padding, str) else ("padding", "paddings"),
                )
            ]
        given = (True, stride != kernel or self.chance(20), padding != (0,) * self.rank)
        for name, value, wanted in zip(names, (kernel, stride, padding), given, strict=True):
            if wanted:
                whole = name.endswith("s") or isinstance(value, str)
                self.arguments[name] = value if whole else self.spell(value)
        if function == "lp_pool1d":
            self.arguments["kernel_size"] = kernel[0]
        if self.spelling == "furnace" and self.family != "unpool":
            if self.rank > 3 or self.chance(25):
                function = function[:-2]
                if len(shape) != self.rank + 2:
                    self.arguments[names[0]] = kernel
            elif self.family == "max" and self.chance(30):
                function += "i"
        elif self.family == "max" and self.chance(15):
            function += "_with_indices"
        return function, shape

    def add_padding_mode(self):
        if not self.option("padding_mode"):
            return
        mode = self.rng.choice(("constant", "reflect", "replicate", "circular"))
        self.arguments["padding_mode"] = mode
        if mode == "constant":
            values = (1, 0) if self.dtype == "bool" else (1, 100)
            if self.dtype in FLOATS:
                values = (1, 0.1, -2.5, *[-math.inf, math.inf] * (self.family in _EXACT))
            self.maybe("padding_value", values, 70)

    def add_reducer_arguments(self, function):
        if self.family == "avg":
            self.maybe("count_include_pad", (False, False, True))
            if not function.endswith("1d"):
                self.maybe("divisor_override", (1, 3, 7, -2), 15)
        elif self.family == "lp":
            name = "norm_type" if self.spelling == "torch" else "p"
            self.arguments[name] = self.rng.choice(_POWERS)
            if self.option("absolute"):
                self.arguments["absolute"] = True
        elif self.family in ("max", "min") and function.endswith(("d", "pool")):
            self.maybe("return_indices", (True,))

    def onnx(self, kernel, stride, dilation, padding, ceil_mode):
        self.arguments["kernel_shape"] = list(kernel)
        for name, values in (("strides", stride), ("dilations", dilation)):
            if max(values) > 1:
                self.arguments[name] = list(values)
        if padding == "valid":
            self.arguments["auto_pad"] = "VALID"
        elif padding == "same":
            self.arguments["auto_pad"] = self.rng.choice(("SAME_UPPER", "SAME_LOWER"))
        elif any(padding):
            pairs = [(pad, pad) if isinstance(pad, int) else pad for pad in padding]
            self.arguments["pads"] = [pair[side] for side in (0, 1) for pair in pairs]
        if ceil_mode:
            self.arguments["ceil_mode"] = 1
        if self.family == "avg":
            self.maybe("count_include_pad", (1,))
        elif self.family == "lp":
            self.maybe("p", (1, 3, 4), 70)
        elif self.family == "max":
            self.maybe("return_indices", (True,), 70)
            self.maybe("storage_order", (1,))
        names = {"avg": "average_pool", "unpool": "max_unpool"}
        return "onnx." + names.get(self.family, f"{self.family}_pool")

    def with_indices(self, function):
        if self.chance(15):
            return function + "_with_indices"
        self.maybe("return_indices", (True,))
        return function

    def adaptive(self):
        sizes = self.sizes()
        counts = [self.rng.randint(1, size + 3 if self.chance(30) else size) for size in sizes]
        counts = [None if self.rank > 1 and self.chance(15) else count for count in counts]
        self.arguments["output_size"] = self.spell([1] * self.rank if self.chance(10) else counts)
        function = f"{self.family}_pool{self.rank}d"
        return self.with_indices(function) if "max" in function else function, self.shape(sizes)

    def fractional(self):
        kernel = self.each(self.knobs.kernel)
        # In 3d torch wants one cell to spare.
        spare = self.rank - 2
        sizes = [max(size, k + spare) for size, k in zip(self.sizes(), kernel, strict=True)]
        pairs = zip(sizes, kernel, strict=True)
        counts = [self.rng.randint(1, size - k + 1 - spare) for size, k in pairs]
        self.arguments |= {"kernel_size": self.spell(kernel), "_random_samples": Samples()}
        if self.chance(30):
            ratios = [(count + 0.5) / size for count, size in zip(counts, sizes, strict=True)]
            self.arguments["output_ratio"] = tuple(ratios)
        else:
            self.arguments["output_size"] = self.spell(counts)
        return self.with_indices(f"fractional_max_pool{self.rank}d"), self.shape(sizes)

    def unpool(self):
        kernel, stride = self.each(self.knobs.kernel), self.each(self.knobs.stride)
        padding = tuple(self.rng.randint(0, (k - 1) // 2) for k in kernel)
        sizes = [-(-size // step) for size, step in zip(self.sizes(), stride, strict=True)]
        dtype = "int32" if self.spelling == "furnace" and self.chance(70) else "int64"
        self.arguments["indices"] = Indices(dtype, repeats=self.chance(50))
        if self.spelling == "onnx":
            return self.onnx(kernel, stride, (1,), padding, False), self.shape(sizes)
        function, shape = self.name_window(kernel, stride, padding, sizes)
        if self.chance(50):
            geometry = zip(sizes, kernel, stride, padding, strict=True)
            outs = [(n - 1) * s + k - 2 * p + self.rng.randint(0, s - 1) for n, k, s, p in geometry]
            lead = shape[:2] if len(shape) == self.rank + 2 and self.chance(50) else ()
            name = "output_size" if self.spelling == "torch" else "outputSize"
            self.arguments[name] = (*lead, *outs)
        return function, shape

    def whole(self):
        shape = self.shape(self.sizes(), may_drop_batch=False)
        if self.spelling == "onnx":
            if self.family == "global_lp":
                self.maybe("p", (1, 3, 4), 70)
            return f"onnx.{self.family.replace('avg', 'average')}_pool", shape
        dims = range(2, len(shape))
        if self.chance(50):
            dims = [axis for axis in range(len(shape)) if shape[axis] and self.chance(40)] or [1]
            named = [axis - len(shape) * self.chance(30) for axis in dims]
            self.arguments["dim"] = named[0] if len(named) == 1 else tuple(named)
        self.maybe("keepdim", (False,))
        if self.family == "gem":
            shapes = [(), (1,), *[(shape[1],)] * 2 * (1 not in dims)]
            self.maybe("p", (*map(Exponent, shapes), 1, 2.5, 6.0), 90)
            self.maybe("eps", (0.25, 1e-3), 30)
        else:
            self.add_mask(shape)
            if self.family == "global_lp":
                self.maybe("p", _POWERS, 90)
        return f"{self.family}_pool", shape
