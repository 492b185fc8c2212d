"""The command line: `python -m poolgpu info`, `demo`, `bench` and `tune`."""
