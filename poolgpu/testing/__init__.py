"""A kit for testing pooling code of your own: random calls, a reference, and a check.

It shares no code with the rest of poolgpu. `calls` needs `pip install hypothesis`.
"""

from poolgpu.testing._check import check, reference
from poolgpu.testing._strategies import calls

__all__ = ["calls", "check", "reference"]
