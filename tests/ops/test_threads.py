import threading
from concurrent.futures import CancelledError

import jax
import pytest

from cbm_jax.ops.threads import in_threads, stopping_point


def test_threads_see_their_callers_settings_and_keep_the_order():
    with jax.default_matmul_precision("bfloat16"):
        found = in_threads(2, lambda i: (i, jax.default_matmul_precision.value), range(3))
    assert found == [(i, "bfloat16") for i in range(3)]


def test_an_error_ends_the_calls_that_are_still_running():
    begun, ended = threading.Event(), []

    def work(fails):
        if fails:
            begun.wait()
            raise ValueError("the cause")
        begun.set()
        with pytest.raises(CancelledError):
            for _ in range(6000):
                stopping_point()
                threading.Event().wait(0.01)
        ended.append(True)

    with pytest.raises(ValueError, match="the cause"):
        in_threads(2, work, [False, True])
    assert ended
