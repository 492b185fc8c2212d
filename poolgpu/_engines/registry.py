"""Which engines there are, and which of them each device has."""

from typing import Literal

from poolgpu._engines.base import Engine, EngineWithMemory
from poolgpu._engines.cpp.engine import CppEngine
from poolgpu._engines.tensor.engine import TensorEngine
from poolgpu._engines.tensor.small_calls import SmallCalls
from poolgpu._engines.triton.engine import TritonEngine
from poolgpu._engines.webgpu.engine import ShaderEngine

TENSOR_OPS, SHADERS, TRITON = TensorEngine(), ShaderEngine(), TritonEngine()

ENGINES: dict[str, tuple[Engine, ...]] = {
    "cpu": (CppEngine(TENSOR_OPS), TENSOR_OPS, SHADERS),
    "cuda": (SmallCalls("cuda"), TRITON, TENSOR_OPS),
    "xpu": (SmallCalls("xpu"), TRITON, TENSOR_OPS),
}
"""What `auto` chooses from on each type of device. Of two that are as fast, the earlier wins."""

FALLBACK: Engine = TENSOR_OPS
"""Runs every op anywhere. It serves the devices that have no list, and takes over on a failure."""

RESIDENT: EngineWithMemory = SHADERS
"""Holds each `DeviceTensor`."""

Backend = Literal["auto", "webgpu", "triton", "torch"]
"""The names that a type checker accepts."""


def by_name() -> dict[str, Engine]:
    """Of those that share a name, the last."""
    return {engine.name: engine for engines in ENGINES.values() for engine in engines}
