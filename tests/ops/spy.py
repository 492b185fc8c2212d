"""A backend that records its calls."""

from poolgpu._backends import torch_ops


class Spy:
    """Stands in for the shaders: lists its calls, then fails or has torch compute them."""

    def __init__(self):
        self.calls, self.error = [], None

    def __getattr__(self, name):
        def method(*arguments):
            self.calls.append((name, arguments))
            if self.error:
                raise self.error
            return getattr(torch_ops.BACKEND, name, lambda *_: None)(*arguments)

        return method

    def names(self):
        return [name for name, _ in self.calls]
