"""The rules for arguments, each with its message, stated once for eager calls and TorchScript.

TorchScript compiles the functions here that call `refuse`, so they keep to its subset of Python:
lists and no generators, and a constant only as an attribute of another module. They read an
argument of any type through a few functions such as `entries` and `as_int`, which are plain Python.
`_export/torchscript/arguments.py` has TorchScript's versions of those few.
"""
