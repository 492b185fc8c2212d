"""The tests that run in a process of their own can fail."""

import pytest

from tests.processes import python


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("assert 1 == 2", "AssertionError"),
        ("import atexit, os; atexit.register(os.abort)", "Aborted"),
        ("import time; time.sleep(60)", "none within 1 s"),
    ],
)
def test_an_error_a_crash_at_exit_and_a_hang_are_failures(code, told):
    with pytest.raises(AssertionError, match=told):
        python(code, timeout=1 if "sleep" in code else 300)


def test_a_process_has_the_given_environment_and_no_poolgpu():
    code = "import os, sys; print(os.getenv('A'), os.getenv('PATH'), 'poolgpu' in sys.modules)"
    assert python(code, A="1", PATH=None).stdout == "1 None False\n"


def test_a_process_has_the_given_number_of_threads():
    assert (
        python("import torch; print(torch.get_num_threads())", OMP_NUM_THREADS="1").stdout == "1\n"
    )
