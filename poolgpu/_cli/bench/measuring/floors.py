"""What no pooling can beat on this adapter: a copy shader, and an empty round trip."""

import contextlib
import functools
from collections.abc import Callable
from importlib import resources

import jinja2
import torch

from poolgpu._cli.errors import CommandError
from poolgpu._engines.webgpu.device import Job, get_device

_COPY_BYTES = {True: 32 << 20, False: 128 << 20}
"""The size of the copy: a workload's on a software adapter, and larger than a GPU's cache."""
_THREADS = 256
_EMPTY_SHADER = "@compute @workgroup_size(1) fn main() {}"
_WGPU_BACKENDS = {"D3D12": "DX12", "OpenGL": "GL"}
_COPIES = ((64, 16, 1), (64, 4, 1), (32, 16, 1), (32, 4, _THREADS))
"""The bits of a word, the vectors of four words that a thread moves, and the step between those.

A CPU wants wide loads and many per thread, and a GPU neighbouring threads on neighbouring words.
"""


def kernel_seconds(function: Callable[[], object]) -> float:
    """Calls `function`, and returns how long the device worked for it."""
    device = get_device()
    before, device.timings = device.timings, []
    try:
        function()
        return sum(device.timings)
    finally:
        device.timings = before


def copy_bandwidth() -> float:
    """The bytes read and written in a second by the fastest of a few copy shaders, at its best."""
    limits = get_device().limits
    nbytes = min(_COPY_BYTES[limits.software], limits.binding_bytes)
    data = torch.arange(nbytes // 4, dtype=torch.int32).view(torch.uint8)
    seconds = [_time_copy(data, *copy) for copy in _COPIES if copy[0] == 32 or limits.int64]
    return 2 * nbytes / min(seconds)


def _time_copy(data: torch.Tensor, bits: int, vectors: int, step: int) -> float:
    template = resources.files(__package__).joinpath("copy.wgsl").read_text()
    source = jinja2.Template(template, undefined=jinja2.StrictUndefined).render(
        vector=f"vec4<u{bits}>", count=vectors, step=step, threads=_THREADS
    )
    groups = data.nbytes // (_THREADS * vectors * bits // 2)
    device = get_device()

    def fill(memory: torch.Tensor) -> None:
        memory.copy_(data)

    # Both buffers stay on the device, so that no transfer is timed.
    buffers = device.run(
        lambda job: [job.keep(job.upload(data.nbytes, fill)), job.keep(job.scratch(data.nbytes))]
    )
    device.run(lambda job: job.clear(buffers[1]))

    def work(job: Job) -> None:
        job.dispatch(source, buffers, bytes(16), (groups, 1, 1), work=0)

    device.run(work)
    copied = torch.empty(0, dtype=torch.uint8).set_(device.run(lambda job: job.read(buffers[1])[0]))
    if not torch.equal(copied, data):
        raise CommandError("the adapter gave a wrong result for a plain copy")
    return min(kernel_seconds(lambda: device.run(work)) for _ in range(9))


@functools.cache
def empty_round_trip() -> Callable[[], None]:
    """Submits an empty dispatch, maps a buffer and waits, in plain wgpu on a device of its own."""
    import wgpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    from poolgpu._engines.webgpu.device.instance import loading_drivers

    ours = get_device().info
    with loading_drivers():
        # Left to itself, wgpu opens OpenGL too. It raises if the program has made its instance.
        with contextlib.suppress(RuntimeError):
            set_instance_extras([_WGPU_BACKENDS.get(ours.backend, ours.backend)])
        adapters = [a for a in wgpu.gpu.enumerate_adapters_sync() if a.info["device"] == ours.name]
    adapter = max(adapters, key=lambda adapter: adapter.info["backend_type"] == ours.backend)
    device = adapter.request_device_sync()
    module = device.create_shader_module(code=_EMPTY_SHADER)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    buffer = device.create_buffer(size=16, usage="MAP_READ|COPY_DST")

    def round_trip() -> None:
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.dispatch_workgroups(1)
        compute.end()
        encoder.clear_buffer(buffer)  # Mapping waits only for submissions that use the buffer.
        device.queue.submit([encoder.finish()])
        buffer.map_sync("READ_NOSYNC")
        buffer.unmap()

    round_trip()
    return round_trip
