"""Pooling over boxes and segments."""
