"""Lazy imports of the optional dependencies."""

import importlib
import importlib.util
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from fl_client.common.errors import MissingExtraError


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def install_command(extra: str) -> str:
    """The command that installs an extra. By name only where we are installed, or pip would fetch a stranger's."""
    import importlib.metadata

    has_pip, python = is_installed("pip"), shlex.quote(sys.executable)
    installer = f"{python} -m pip install" if has_pip else f"uv pip install --python {python}"
    is_ours = any(found.read_text("INSTALLER") for found in importlib.metadata.distributions(name="fl-client"))
    target = "fl-client" if is_ours else Path(__file__).parents[2]
    return f"{installer} {shlex.quote(f'{target}[{extra}]')}"


def require(module: str, *, extra: str, purpose: str) -> Any:
    """Imports `module`, or says how to install the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs the {extra} extra. Install it: {install_command(extra)}") from error


def require_tensorflow(purpose: str) -> Any:
    # TensorFlow's native log quotes the values that an op rejects, and those come from examples.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Otherwise the first session's number of threads would hold for the whole process, the host's sessions too.
    os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")
    # oneDNN's kernels break ties differently from those of Google's client.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    return require("tensorflow", extra="tensorflow", purpose=purpose)


def tensorflow_op_definition(op: str) -> Any:
    """The op's OpDef, or None if the installed TensorFlow does not know it. There is no public way to ask."""
    require_tensorflow("Looking up an op")
    return importlib.import_module("tensorflow.python.framework.op_def_registry").get(op)
