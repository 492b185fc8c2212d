"""The SPIR-V that wgpu makes of a shader, which a recent Mesa saves when it is asked to."""

import contextlib
import os
import tempfile
from pathlib import Path
from unittest import mock

from poolgpu._engines.webgpu.device import get_device
from poolgpu._engines.webgpu.device.programs import Programs


@contextlib.contextmanager
def translating():
    """Gives a function from a shader's WGSL, and its number of arrays, to SPIR-V."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, MESA_SPIRV_DUMP_PATH=folder),
    ):

        def translate(source, arrays):
            for earlier in Path(folder).iterdir():
                earlier.unlink()
            # The device's own cache would hide a shader that it has seen.
            Programs(get_device()._gpu).pipeline(source, arrays)
            for saved in Path(folder).iterdir():
                return saved.read_bytes()
            raise RuntimeError(f"{get_device().info} saved no SPIR-V; Mesa 26's lavapipe does")

        yield translate
