"""Runs code in a process of its own, where a crash or a hang is only a failure.

Importing torch takes longer than most such tests. So each process is forked from a server that has
imported torch and not poolgpu, and it then exits as any interpreter does.
"""

import atexit
import faulthandler
import functools
import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import torch

# torch imports `symbolic_shapes`, and with it sympy, for the first gradient.
_IMPORTS = "jinja2", "pytest", "torch.fx.experimental.symbolic_shapes", "tests.processes"
WITH_WGPU = "poolgpu", "wgpu.backends.wgpu_native"
"""The `imports` for a test that is not about importing. They load no driver."""


def serve():
    """Forks for each request, and answers with the exit status. The child gets its code back."""
    gc.freeze()  # A child's exit then does not walk through all of torch.
    for line in sys.stdin:
        code, variables, outputs, timeout = json.loads(line)
        if not (pid := os.fork()):
            os.environ.clear()
            os.environ.update(variables)
            for stream, path in enumerate([os.devnull, *outputs]):
                os.dup2(os.open(path, os.O_RDWR), stream)
            if threads := variables.get("OMP_NUM_THREADS"):  # OpenMP has read it already.
                torch.set_num_threads(int(threads))
            faulthandler.enable()
            return code
        child = psutil.Process(pid)
        try:
            status = child.wait(timeout)
        except psutil.TimeoutExpired:
            child.kill()
            status = f"none within {timeout} s"
        print(status, flush=True)
    os._exit(0)


@functools.cache
def _server(imports):
    code = f"import {', '.join(_IMPORTS + imports)}; exec(tests.processes.serve(), {{}})"
    server = subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)
    return server


def python(code, timeout=300, imports=(), **environment):
    """Runs `code`, which must end well, and gives its output. A variable of `None` is unset.

    The server imports the modules `imports` once, and so without that environment.
    """
    variables = {k: v for k, v in {**os.environ, **environment}.items() if v is not None}
    server = _server(imports)
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as errors:
        request = [code, variables, [out.name, errors.name], timeout]
        print(json.dumps(request), file=server.stdin, flush=True)
        status = server.stdout.readline().strip()
        done = SimpleNamespace(stdout=out.read(), stderr=errors.read())
    assert status == "0", f"exit status {status}\n{done.stdout}\n{done.stderr}"
    return done


def in_new_process(timeout=300, imports=(), **environment):
    """Makes a test run through `python`."""

    def decorate(test):
        @functools.wraps(test)
        def launch():
            code = f"import {test.__module__} as m; m.{test.__name__}.__wrapped__()"
            print(python(code, timeout, imports, **environment).stdout, end="")

        return launch

    return decorate


with_new_device = functools.partial(in_new_process, imports=WITH_WGPU)
"""`in_new_process`, for a test that needs only an adapter which nothing has used yet."""
