"""The `torch` backend: runs an `Op` in tensor ops, on the tensors' own device."""
