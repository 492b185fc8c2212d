"""The command line: `python -m poolgpu info`, `demo` and `bench`."""
