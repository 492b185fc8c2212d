"""What TorchScript compiles in place of each public function. It can go when torch drops that.

`source.py` writes each such version. It reads arguments by `_checks` and `arguments.py`, places
windows by `windows.py`, and computes by `results.py`. Those three files run only as TorchScript.
"""
