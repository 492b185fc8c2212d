"""Runs an `Op` in shaders: lowers it to problems, cuts them to size, and drives the adapter."""
