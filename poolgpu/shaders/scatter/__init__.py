"""The backward of max, min, median and the like, which adds each window's value to its winner.

The reducer and the variants are called *put*, after `Tensor.put_`. They use no float atomics.
"""
