"""`python -m tests.tools.neighbours`: poolgpu in one process with libraries that bring native code.

Several have an LLVM or an OpenMP of their own, and whether that clashes with a driver's depends on
which loads first. So each run starts a new process, with another subset of them ahead of poolgpu's
first call and the rest behind it, and then uses them all again. `scripts/check-torch` runs this.
"""

import itertools
import random
import subprocess
import sys


def use_poolgpu():
    import torch

    import poolgpu

    # A new kernel each time, so that the driver's compiler runs after the others too.
    x, kernel = torch.randn(2, 4, 64, 64, requires_grad=True), next(KERNELS)
    with poolgpu.backend("webgpu"):
        y = poolgpu.functional.max_pool2d(x, kernel)
    y.sum().backward()
    assert torch.equal(y, torch.max_pool2d(x, kernel))


def use_triton():
    from triton._C.libtriton import ir, llvm

    ir.load_dialects(ir.context())
    llvm.init_targets()


def use_torchvision():
    import torch
    import torchvision

    assert torchvision.ops.nms(torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1), 0.5).tolist() == [0]
    torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()


def use_opencv():
    import cv2
    import numpy as np

    assert cv2.blur(np.ones((300, 300), np.uint8), (3, 3)).all()


def use_numba():
    import numba

    assert numba.njit(lambda n: n + 1)(1) == 2


def use_onnxruntime():
    import numpy as np
    import onnxruntime
    from onnxruntime.datasets import get_example

    session = onnxruntime.InferenceSession(get_example("sigmoid.onnx"))
    assert np.allclose(session.run(None, {"x": np.zeros((3, 4, 5), np.float32)})[0], 0.5)


KERNELS = itertools.count(2)
OTHERS = ("triton", "torchvision", "opencv", "numba", "onnxruntime")


def orders():
    rng = random.Random(0)
    for sides in itertools.product((True, False), repeat=len(OTHERS)):
        shuffled = rng.sample(list(zip(OTHERS, sides, strict=True)), len(OTHERS))
        ahead = [name for name, is_ahead in shuffled if is_ahead]
        yield [*ahead, "poolgpu", *(name for name, _ in shuffled if name not in ahead)]


def main():
    failed = 0
    for order in orders():
        command = [sys.executable, "-X", "faulthandler", "-m", "tests.tools.neighbours", *order]
        if status := subprocess.run(command, check=False).returncode:
            failed += 1
            print(f"FAILED with exit status {status}: {' '.join(order)}", flush=True)
    print(f"{2 ** len(OTHERS)} orders, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    for name in sys.argv[1:] * 2:
        globals()[f"use_{name}"]()
    sys.exit(0 if sys.argv[1:] else main())
