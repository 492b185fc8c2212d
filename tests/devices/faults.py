"""What CUDA and MPS lack, and where their kernels err, as torch's source and issues tell it."""

import functools
import importlib.resources
import math
import re

import torch
from torch._prims_common import suggest_memory_format

from tests.devices.stand_in import Device, aten


class AtomicAddError(AssertionError):
    """The real kernel adds floats in no fixed order, so its bits would not repeat."""


@functools.cache
def _dispatch_keys():
    """The text that lists each op's kernels, by the op's name."""
    table = importlib.resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    entries = re.sub(r"#.*", "", table.read_text()).split("\n- func: ")[1:]
    return {entry.partition("(")[0]: entry.partition("\n")[2] for entry in entries}


def _is_channels_last(x):
    return suggest_memory_format(x) != torch.contiguous_format


def _widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


class Gpu(Device):
    """A method that is named after an op plays that op's fault."""

    key: str
    atomic = frozenset({"scatter_add", "index_add", "put_"})

    def run(self, op, args, kwargs):
        name = op.overloadpacket.__name__
        if not self.has(op):
            raise NotImplementedError(f"{op} is not implemented for {self.key}")
        if name in self.atomic and args[0].is_floating_point():
            raise AtomicAddError(name)
        fault = getattr(self, name, None)
        return fault(op, *args, **kwargs) if fault else op(*args, **kwargs)

    @functools.cache  # noqa: B019 (there is one of each device)
    def has(self, op):
        # The ops that torch derives from others are not in its list.
        entry = _dispatch_keys().get(op.__name__.removesuffix(".default"), self.key)
        is_generated = "ufunc_inner_loop" in entry or "structured_delegate" in entry
        return self.key in entry or is_generated or op is aten.copy_.default

    def scatter(self, op, x, dim, index, source, **kwargs):
        """Threads race to a cell. Here the first wins, where on a CPU the last does."""
        if torch.is_tensor(source):
            source = source[tuple(map(slice, index.shape))].flip(dim)
        return op(x, dim, index.flip(dim), source, **kwargs)


class Cuda(Gpu):
    key = "CUDA"
    atomic = Gpu.atomic | {
        *("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward", "avg_pool3d_backward"),
        *("adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward", "cumsum"),
        "max_pool3d_with_indices_backward",
    }
    most_cells, grid = 2**31 - 1, 0xFFFF
    """The limits of the pooling kernels. A test may shrink them."""

    def run(self, op, args, kwargs):
        if "pool" in op.__name__:
            for x in filter(torch.is_tensor, (*args, *kwargs.values())):
                self._check_launch(x)
        if "pool2d" in op.__name__ and "grad_input" in kwargs:
            # These write in the format that the input suggests, whatever the result's strides.
            layout = suggest_memory_format(args[1])
            assert kwargs["grad_input"].is_contiguous(memory_format=layout), "scrambled cells"
        return super().run(op, args, kwargs)

    def _check_launch(self, x):
        if x.numel() > self.most_cells:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        sides = [*x.shape[2:]] if x.dim() == 5 or _is_channels_last(x) else []
        if x.dim() == 5 and _is_channels_last(x):
            sides.append(x.shape[0] * x.shape[2])
        if max(sides, default=0) > self.grid:
            raise RuntimeError("CUDA error: invalid configuration argument")

    def avg_pool2d_backward(self, op, grad, x, kernel, stride, padding, *options, **kwargs):
        cells = op(grad, x, kernel, stride, padding, *options, **kwargs)
        if _is_channels_last(x) and torch.__version__ < "2.15":  # It forgets the padding.
            cells.copy_(cells.roll(padding, (-2, -1)))
        return cells

    def max_pool2d_with_indices(self, op, x, *options, **kwargs):
        values, indices = op(x, *options, **kwargs)
        if _is_channels_last(x):
            indices.masked_fill_(values == -math.inf, 0)
        return values, indices

    max_pool3d_with_indices = max_pool2d_with_indices

    # Where CUDA does better than a CPU: it adds half types in float32.

    def avg_pool3d(self, op, x, *options, out):
        return out.copy_(aten.avg_pool3d(_widened(x), *options))

    def max_pool2d_with_indices_backward(self, op, grad, x, *options, grad_input):
        sums = aten.max_pool2d_with_indices_backward(_widened(grad), _widened(x), *options)
        return grad_input.copy_(sums)


class Mps(Gpu):
    key = "MPS"
    atomic = Gpu.atomic | {"avg_pool3d_backward", "max_pool3d_with_indices_backward"}
    has_float64 = False

    def _index_put_impl_(self, op, x, indices, values, accumulate=False, *rest):
        if accumulate and x.is_floating_point():
            raise AtomicAddError("index_put_")
        return op(x, indices, values, accumulate, *rest)

    def amax(self, op, x, *args, **kwargs):
        """In torch 2.13, a reduction of some dozens of int64 cells has a stray 0 among them."""
        y = op(x, *args, **kwargs)
        if x.dtype == torch.int64 and 32 * y.numel() < x.numel() < 1024 * y.numel():
            return y.clamp_(max=0) if "min" in op.__name__ else y.clamp_(min=0)
        return y

    amin = amax

    def scatter_reduce(self, op, x, *args, **kwargs):
        if not x.is_floating_point():
            raise RuntimeError(f"scatter_reduce is not supported for {x.dtype} before macOS 15")
        raise AtomicAddError("scatter_reduce")

    def max_pool2d_with_indices(self, op, x, *options, **kwargs):
        return op(x.masked_fill(x.isnan(), -math.inf), *options, **kwargs)

    def max_pool2d_with_indices_backward(self, op, grad, x, *options, **kwargs):
        """It finds the winners again in `x`, whatever indices it is given."""
        if _is_channels_last(x):
            raise RuntimeError("MPS aborts the process")
        winners = aten.max_pool2d_with_indices(x.nan_to_num(), *options[:-1])[1]
        return op(grad, x, *options[:-1], winners, **kwargs)

    def avg_pool2d(self, op, x, *options, **kwargs):
        """It takes differences of running sums, so a large cell spoils those after it."""
        totals = x.cumsum(-1)
        return op(totals.diff(prepend=torch.zeros_like(totals[..., :1])), *options, **kwargs)

    def _adaptive_avg_pool2d(self, op, x, outs, **kwargs):
        if any(size % out for size, out in zip(x.shape[-2:], outs, strict=True)):
            raise RuntimeError("adaptive pooling on MPS needs sizes that divide")
        return op(x, outs, **kwargs)

    adaptive_max_pool2d = _adaptive_avg_pool2d
