"""An engine that records its calls."""

from poolgpu._engines.registry import TENSOR_OPS


class Spy:
    """Stands in for the shaders: lists each op and its operands, then fails or uses tensor ops."""

    def __init__(self):
        self.calls, self.error = [], None

    def run(self, op, *operands):
        self.calls.append((op, operands))
        if self.error:
            raise self.error
        return TENSOR_OPS.run(op, *operands)

    def names(self):
        return [type(op).__name__ for op, _ in self.calls]
