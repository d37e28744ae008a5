import logging

from fl_client.common.extras import is_installed

if is_installed("torch"):
    import torch  # noqa: F401 (it sets up its loggers)

    # pytest attaches a handler to a logger that does not propagate, and PyTorch then reports on every traced op.
    logging.getLogger("torch.__trace").propagate = True
else:
    collect_ignore_glob = ["test_*.py"]
