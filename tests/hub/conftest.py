import logging

import pytest

from fl_client.common.extras import is_installed

if is_installed("peft"):
    import torch  # noqa: F401 (it sets up its loggers)

    logging.getLogger("torch.__trace").propagate = True  # see tests/torch_ops/conftest.py
else:
    collect_ignore = ["test_pictures.py", "test_plans.py", "test_sources.py"]


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    """Nothing here may reach the hub."""
    if is_installed("huggingface_hub"):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
