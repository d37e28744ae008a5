from fl_client.common.extras import is_installed

if not is_installed("torch"):
    collect_ignore_glob = ["test_*.py"]
