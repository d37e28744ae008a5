"""The bound on NumPy's threads."""

from unittest import mock

import numpy as np
import pytest

from fl_client import run_plan
from fl_client.engines import thread_limit
from tests.support.paths import DIGITS, files_of
from tests.support.plans import succeeded


def test_the_count_may_be_a_numpy_integer(engine):
    assert succeeded(run_plan(**files_of(DIGITS), threads=np.int64(1), engine=engine)).example_count


def test_a_limit_that_fails_does_not_bind_later_runs():
    with mock.patch.object(thread_limit, "_blas", side_effect=MemoryError), pytest.raises(MemoryError):
        thread_limit.limited_threads(1).__enter__()
    assert thread_limit._requests == []
