"""Settings for the whole suite.

- Tests run on the `webgpu` backend unless `POOLGPU_BACKEND` names another. Those that take the
  `backend` fixture run on `webgpu` and on `torch`, and those of `_INTERPRETED` on `triton` too.
- `--device cuda` runs some of the tests on that device: on the default backend, and on `triton` if
  that serves it. See `devices/plugin.py`.
- `--hypothesis-profile=long` runs the properties on 20,000 fresh examples or more.
- `POOLGPU_TEST_FULL=1` runs whole the tests that by default run a part, or at a shrunken size.
"""

import contextlib
import functools
import gc
import os
from collections import Counter

import pytest
import torch
from hypothesis import HealthCheck, is_hypothesis_test, settings

# Before poolgpu is imported, and in the environment so that subprocesses inherit it.
os.environ.setdefault("POOLGPU_BACKEND", "webgpu")
os.environ["TRITON_INTERPRET"] = "1"
if os.environ.get("POOLGPU_TEST_FULL") != "1":
    # Mesa then compiles in half the time. A short fuzz in `tools` still runs optimised shaders.
    os.environ.setdefault("GALLIVM_PERF", "nopt")
    os.environ.setdefault("LP_NATIVE_VECTOR_WIDTH", "128")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

# A first use compiles a shader, so an example's time says nothing. The `backend` fixture holds no
# state, so examples may share it.
_common = settings(
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile("ci", _common, max_examples=20, derandomize=True, database=None)
settings.register_profile("short", settings.get_profile("ci"), max_examples=6)
# tests/properties holds at least 20 properties, each on two backends.
settings.register_profile("long", _common, max_examples=500, derandomize=False, print_blob=True)
settings.load_profile("ci")

_ENGINES = ["webgpu", "torch", "triton"]
_BACKENDS = {"backend": _ENGINES, "any_backend": [*_ENGINES, "auto"]}
# Triton's interpreter is too slow for the tests of cost, of memory and of large inputs.
_INTERPRETED = ("properties", "explain")
_INTERPRETED += tuple(
    f"functional/test_{name}" for name in ("cases", "corners", "overflow", "weights")
)
if os.environ.get("POOLGPU_TEST_FULL") == "1":
    _INTERPRETED += "dispatch", "compat", "onnx"
    _INTERPRETED += tuple(f"functional/regions/test_{name}" for name in ("values", "transforms"))
    _INTERPRETED += tuple(f"functional/test_{n}" for n in ("masks", "statistics", "extreme_powers"))


def pytest_addoption(parser):
    parser.addoption("--device", help="such as cuda, mps, xpu, cuda-stand-in or mps-stand-in")


def pytest_configure(config):
    config.device = None
    if name := config.getoption("--device"):
        import poolgpu
        from tests.devices.plugin import open_device

        config.device = open_device(name)
        del os.environ["TRITON_INTERPRET"]
        os.environ["POOLGPU_BACKEND"] = "auto"
        poolgpu.set_backend("auto")


def pytest_ignore_collect(collection_path, config):
    from tests.devices.plugin import is_left_out

    return is_left_out(collection_path, config.device) or None


def pytest_generate_tests(metafunc):
    from tests.devices.plugin import has_triton

    for fixture, names in _BACKENDS.items():
        if fixture in metafunc.fixturenames:
            if device := metafunc.config.device:
                names = ["auto", "triton"] if has_triton(device) else ["auto"]
            elif not metafunc.definition.nodeid.removeprefix("tests/").startswith(_INTERPRETED):
                names = [name for name in names if name != "triton"]
            metafunc.parametrize(fixture, names, indirect=True)


def pytest_collection_finish():
    """Collect garbage seldom, and with no walk through the modules and the tests."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _strict_device():
    """Fill buffers with junk, so that a cell which no shader writes shows. All shaders compile."""
    from poolgpu import DeviceError
    from poolgpu._engines.webgpu.device import get_device
    from tests.watch import all_compiling

    # With no adapter, the tests that need one fail by themselves.
    with contextlib.ExitStack() as checks:
        with contextlib.suppress(DeviceError):
            get_device().poison = True
            checks.enter_context(all_compiling())
        yield


@pytest.fixture(autouse=True)
def device(request):
    """That of `--device`, to which each call of poolgpu then goes, or None."""
    if request.config.device is None:
        yield None
        return
    from tests.devices.plugin import CallsOn

    with CallsOn(request.config.device) as mode:
        yield request.config.device
    request.node.user_properties.append(("moved", mode.calls))


def _on_backend(name):
    import poolgpu
    from tests.engines.triton.interpreter import on_triton

    return on_triton() if name == "triton" else poolgpu.backend(name)


@pytest.fixture
def backend(request):
    """Run the test once on each backend, and give that backend's name."""
    with _on_backend(request.param):
        yield request.param


@pytest.fixture
def any_backend(request):
    """As `backend`, and once more under `auto`."""
    with _on_backend(request.param):
        yield request.param


@pytest.fixture
def on_tensor_ops():
    import poolgpu

    with poolgpu.backend("torch"):
        yield


@pytest.fixture
def calls(monkeypatch):
    """The calls that reach poolgpu."""
    from poolgpu._dispatch import eager
    from poolgpu._publish import cache

    seen, call = [], eager.call
    monkeypatch.setattr(eager, "call", lambda *given: seen.append(given) or call(*given))

    def by_shortcut(op, operands, memo, attempt=cache.by_shortcut):
        if (results := attempt(op, operands, memo)) is not None:
            seen.append(("auto", op, operands))
        return results

    monkeypatch.setattr(cache, "by_shortcut", by_shortcut)
    return seen


@pytest.fixture
def profile_file(tmp_path, monkeypatch):
    """The file that `POOLGPU_PROFILE` names. It is read at the first call that needs it."""
    from tests.profiles import as_a_new_process

    monkeypatch.setenv("POOLGPU_PROFILE", str(tmp_path / "profile.json"))
    as_a_new_process()
    yield tmp_path / "profile.json"
    as_a_new_process()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Count the examples that a property passes; rejected ones do not count."""
    test = getattr(item, "obj", None)
    if not is_hypothesis_test(test):
        return (yield)
    inner, passed, usual = test.hypothesis.inner_test, 0, test._hypothesis_internal_use_settings
    name = getattr(item, "funcargs", {}).get("backend", os.environ["POOLGPU_BACKEND"])
    if name == "triton" and not item.config.device:  # The interpreter takes a fifth as many.
        few = settings(usual, max_examples=-(-usual.max_examples // 5))
        test._hypothesis_internal_use_settings = few

    @functools.wraps(inner)
    def counting(*args, **kwargs):
        nonlocal passed
        inner(*args, **kwargs)
        passed += 1

    test.hypothesis.inner_test = counting
    try:
        return (yield)
    finally:
        test.hypothesis.inner_test, test._hypothesis_internal_use_settings = inner, usual
        item.user_properties.append(("examples", (name, passed)))


def pytest_terminal_summary(terminalreporter):
    counts = Counter()
    for report in terminalreporter.getreports("passed"):
        for key, value in report.user_properties:
            if key == "examples":
                counts[value[0]] += value[1]
    if counts:
        shares = ", ".join(f"{count:,} on {name}" for name, count in sorted(counts.items()))
        terminalreporter.write_line(f"hypothesis: {counts.total():,} examples passed ({shares})")
    if name := terminalreporter.config.getoption("--device"):
        reports = terminalreporter.getreports("")  # Those of each test's set-up and teardown.
        moved = sum(dict(each.user_properties).get("moved", 0) for each in reports)
        terminalreporter.write_line(f"{moved:,} calls were moved to {name}")
