"""ONNX's pooling operators, with ONNX's names and defaults, on tensors and numpy arrays."""

from poolgpu._publish.functions import gather as _gather
from poolgpu.onnx import _nodes, _operators, _regions  # noqa: F401

__all__ = _gather(globals())  # Editors and type checkers find the names in `__init__.pyi`.
