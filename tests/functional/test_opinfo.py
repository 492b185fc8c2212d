"""torch's own samples for its pooling functions, against torch in float64.

Importing them takes ten seconds, so they run only with `POOLGPU_TEST_FULL=1`.
"""

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from tests.oracle import check_given
from tests.processes import python
from tests.watch import FULL

pytestmark = pytest.mark.skipif(not FULL, reason="needs POOLGPU_TEST_FULL=1")

POSITIONS = {
    "avg_pool": (
        *("kernel_size", "stride", "padding"),
        *("ceil_mode", "count_include_pad", "divisor_override"),
    ),
    "max_pool": ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices"),
    "adaptive_avg_pool": ("output_size",),
    "adaptive_max_pool": ("output_size", "return_indices"),
    "fractional_max_pool": ("kernel_size", "output_size", "output_ratio", "return_indices"),
    "max_unpool": ("indices", "kernel_size", "stride", "padding", "output_size"),
}
NAMES = [f"{stem}{rank}d" for stem in POSITIONS for rank in (1, 2, 3)]
NAMES.remove("fractional_max_pool1d")


@pytest.fixture(scope="session")
def entries(tmp_path_factory):
    file = tmp_path_factory.mktemp("opinfo") / "entries.pt"
    python(f"from tests.oracle.opinfo import save; save({str(file)!r})")
    return torch.load(file)


def check_sample(name, seed, x, args, kwargs):
    arguments = dict(zip(POSITIONS[name[:-2]], args, strict=False)) | kwargs
    if name.startswith("fractional") and arguments.get("_random_samples") is None:
        rank = int(name[-2])
        shape = (1, *x.shape)[-rank - 2 : -rank]
        generator = torch.Generator().manual_seed(seed)
        arguments["_random_samples"] = torch.rand(*shape, rank, dtype=x.dtype, generator=generator)

    def as_torch_calls_it(x, **_):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return getattr(P, name)(x, *args, **kwargs)

    check_given(name, as_torch_calls_it, x, arguments, seed, against="torch")


def test_every_entry_is_covered(entries):
    assert sorted(entries) == sorted(NAMES)


@pytest.mark.parametrize("dtypes", ["float32", "others"])
@pytest.mark.parametrize("name", NAMES)
def test_samples(entries, name, dtypes):
    samples = entries[name][dtypes]
    assert samples
    for seed, (x, args, kwargs) in enumerate(samples):
        try:
            check_sample(name, seed, x, args, kwargs)
        except Exception as error:
            error.add_note(f"sample {seed}: {x.dtype} {tuple(x.shape)}, {args}, {kwargs}")
            raise


def test_error_inputs(entries):
    errors = [(name, *error) for name, entry in entries.items() for error in entry["errors"]]
    assert errors
    accepted = []
    for name, x, args, kwargs in errors:
        try:
            getattr(P, name)(x, *args, **kwargs)
        except poolgpu.ArgumentError:
            continue
        accepted.append((name, tuple(x.shape), kwargs))
    assert not accepted
