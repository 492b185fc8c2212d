"""A torch device of its own, `standin`, whose memory is the host's and whose kernels are the CPU's.

Its tensors are plain tensors that are not on the CPU, so poolgpu takes the path of an accelerator,
and mixing them with the host's fails as it would there. Each kernel goes through `Device.run`,
where a subclass plays a real device's gaps and faults.

torch has one slot for such a device, and it cannot be freed. So this needs a process of its own.
"""

import contextlib
import ctypes
import functools
import weakref

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
NAME = "standin"
_HOST = torch.device("cpu")

_CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SET = aten.set_.source_Storage_storage_offset
_ONLY_METADATA = {aten.as_strided, aten.view, aten._reshape_alias, aten.unfold, aten.set_}
_ALLOCATIONS = {aten.empty, aten.empty_strided}
_WAITS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}
_WAITS |= {aten.bincount, aten.unique_consecutive}
_INDEXING = {aten.index, aten._index_put_impl_}


class Log:
    """What the device did while it was watched."""

    def __init__(self):
        self.kernels = []
        self.waits = []
        """The ops for which the host waited, and the copies to it."""
        self.held = self.peak = 0
        """The bytes that were allocated meanwhile and are still in use, and the most of those."""

    def allocate(self, nbytes):
        self.held += nbytes
        self.peak = max(self.peak, self.held)


class Device:
    """One that has every kernel, and no fault."""

    has_float64 = True

    def run(self, op, args, kwargs):
        """The op's results, from CPU tensors over the same memory."""
        return op(*args, **kwargs)


playing = Device()
_log = Log()


@contextlib.contextmanager
def watching():
    global _log
    _log = Log()
    try:
        yield _log
    finally:
        _log = Log()


def _point_at(x, host):
    """Makes `x` the stand-in's view of the memory of `host`, and keeps that alive."""
    if host.dtype == torch.float64 and not playing.has_float64:
        raise TypeError("this device has no float64")
    memory, device = host.untyped_storage(), torch.device(NAME, 0)
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), device, memory.nbytes()
    )
    storage.host = memory
    _log.allocate(memory.nbytes())
    weakref.finalize(storage, _log.allocate, -memory.nbytes())
    return _SET.redispatch(
        _CPU_KERNELS, x, storage, host.storage_offset(), host.shape, host.stride()
    )


def _waits(op, args, kwargs):
    if op is aten.copy_.default:
        return args[0].is_cpu
    if op is aten.repeat_interleave.Tensor:
        return kwargs.get("output_size") is None
    if op.overloadpacket in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return op.overloadpacket in _WAITS


@functools.cache
def _tensor_places(op):
    """Where a number stands for a tensor. It arrives as a number, which only some ops take back."""
    if torch._C._should_allow_numbers_as_tensors(op.overloadpacket.__name__):
        return ()
    return [at for at, form in enumerate(op._schema.arguments) if str(form.type) == "Tensor"]


def _as_tensor(number, args):
    like = next(filter(torch.is_tensor, args), number)
    exact = torch.tensor(number, dtype=torch.float64 if type(number) is float else None)
    return exact.to(torch.result_type(like, number))


class _Call:
    """Brings one op's arguments to the host, and its results back."""

    def __init__(self):
        self.given, self.strangers = {}, 0

    def to_host(self, value):
        if isinstance(value, torch.Tensor):
            if value.is_cpu:
                self.strangers += value.dim() > 0
                self.given[id(value)] = value, value
                return value
            memory = value.untyped_storage().host
            host = torch.empty(0, dtype=value.dtype, device="cpu")
            host.set_(memory, value.storage_offset(), value.shape, value.stride())
            torch._C._set_neg(host, value.is_neg())
            self.given[id(host)] = value, host
            return host
        if type(value) is list:
            return [self.to_host(each) for each in value]
        return _HOST if type(value) is torch.device else value

    def to_device(self, value):
        if not isinstance(value, torch.Tensor):
            return type(value)(map(self.to_device, value)) if type(value) is tuple else value
        if id(value) not in self.given:
            return _point_at(torch._C._acc.create_empty_tensor((), value.dtype), value)
        x, _ = self.given[id(value)]
        return x if (x.shape, x.stride()) == (value.shape, value.stride()) else _point_at(x, value)


def _kernel(op, *args, **kwargs):
    # A real kernel is C++, which no mode and no transform sees into.
    with torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch():
        return _run(op, args, kwargs)


def _run(op, args, kwargs):
    packet = op.overloadpacket
    if packet in _ONLY_METADATA:
        return op.redispatch(_CPU_KERNELS, *args, **kwargs)
    if _waits(op, args, kwargs):
        _log.waits.append(packet.__name__)
    if packet not in _ALLOCATIONS and packet is not aten.resize_:
        _log.kernels.append(packet.__name__)
    if packet is aten._efficientzerotensor:  # Its result would have no memory to point at.
        return torch.zeros(*args, **kwargs)
    call = _Call()
    host_args = [call.to_host(each) for each in args]
    host_kwargs = {name: call.to_host(each) for name, each in kwargs.items()}
    # Only a copy, an index or a single number may come from the host.
    if call.strangers and packet not in _INDEXING and packet is not aten.copy_:
        raise RuntimeError(f"{op}: expected all tensors to be on the same device")
    for at in _tensor_places(op):
        if at < len(args) and not torch.is_tensor(args[at]):
            host_args[at] = _as_tensor(args[at], host_args)
    results = playing.run(op, host_args, host_kwargs)
    if packet in _ALLOCATIONS:  # All bits set is NaN in any float.
        ctypes.memset(results.data_ptr(), 0xFF, results.untyped_storage().nbytes())
    return call.to_device(results)


_libraries = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")


def install(device):
    global playing
    playing = device
    _setup_privateuseone_for_python_backend(NAME)
    _libraries[0].fallback(_kernel, "PrivateUse1")
    # On a device that it does not know, torch's `copy_` of a lazily negated tensor never ends.
    _libraries[1].impl("copy_", functools.partial(_kernel, aten.copy_.default), "PrivateUse1")
    # torch prints through float64 unless it knows that the device has none.
    shown = torch.Tensor.__repr__
    torch.Tensor.__repr__ = lambda x, **how: shown(x.cpu() if x.device.type == NAME else x, **how)
