import logging

import pytest
import torch

logging.getLogger("torch.__trace").propagate = True  # or pytest's handler makes PyTorch report each traced op


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
