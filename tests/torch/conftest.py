import pytest

import poolgpu


@pytest.fixture
def on_tensor_ops():
    with poolgpu.backend("torch"):
        yield
