import os
import tempfile

# Before anything imports TensorFlow. oneDNN's kernels differ from its own on ties and empty tensors.
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", KERAS_BACKEND="tensorflow")
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", FLWR_HOME=(_home := tempfile.TemporaryDirectory()).name
)

import hypothesis
import pytest

from fl_client.datasets import registry

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*packages): makes the product use them; see partial_install.py")
    config.addinivalue_line("markers", "slow: takes seconds, so `make quick` leaves it out")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests spend their time waiting for a server or a timeout."""
    return os.cpu_count() + 1


@pytest.fixture(params=["lite", "tensorflow"])
def engine(request):
    return request.param


@pytest.fixture(autouse=True)
def _private_state(tmp_path, monkeypatch):
    """No test touches the user's state directory, and none leaves a dataset token behind."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "platform-state"))
    yield
    assert registry.live_token_count() == 0
