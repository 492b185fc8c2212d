"""Runs the primitives in shaders."""

from poolgpu._backends.webgpu.primitives import ShaderBackend
from poolgpu._backends.webgpu.runner import Runner

BACKEND = ShaderBackend(Runner())

__all__ = ["BACKEND", "Runner", "ShaderBackend"]
