"""The C++ engine, for tensors on a CPU. README.md in this folder describes it."""
