"""Runs an `Op` in tensor ops: the `torch` backend, and the lowering for export."""
