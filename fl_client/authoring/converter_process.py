"""Runs TensorFlow's TFLite converter in a child process, because on some right graphs it aborts.

The child runs this file, which imports neither our package nor TensorFlow's: it loads the converter's own extension
modules, in a tenth of the time. It serves all of a process's builds, and ends when its stdin does.
"""

import atexit
import contextlib
import functools
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import threading
import types

_EXTENSIONS = (
    "tensorflow.compiler.mlir.quantization.tensorflow.python.pywrap_function_lib",  # a type in the other's signature
    "tensorflow.compiler.mlir.lite.python._pywrap_converter_api",
)
_MOST_CPU_SECONDS = 600
_lock = threading.Lock()


class ConverterError(Exception):
    """The converter rejected a graph, or crashed on it."""


def convert(model_flags: bytes, converter_flags: bytes, graph_def: bytes) -> bytes:
    """The flatbuffer, for three serialized protos."""
    with _lock:
        if _child().poll() is not None:
            _stop()
        child = _child()
        assert child.stdin is not None
        assert child.stdout is not None
        try:
            pickle.dump((model_flags, converter_flags, graph_def), child.stdin)
            child.stdin.flush()
            answer = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            _stop()
            raise ConverterError("it crashed, or took too long") from None
        except BaseException:  # such as Ctrl-C: the answer must not reach the next caller
            _stop()
            raise
    if isinstance(answer, str):
        raise ConverterError(answer)
    return answer


@functools.cache
def _child() -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-I", __file__, *(str(importlib.import_module(name).__file__) for name in _EXTENSIONS)]
    try:
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError as error:
        raise ConverterError(f"{sys.executable!r} cannot be started for it") from error


@atexit.register
def _stop() -> None:
    if _child.cache_info().currsize:
        with contextlib.suppress(OSError), _child() as child:
            child.kill()
        _child.cache_clear()


def _load(name: str, path: str) -> types.ModuleType:
    spec = importlib.util.spec_from_file_location(name.rpartition(".")[2], path)
    assert spec is not None
    assert spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _serve(paths: list[str]) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever the converter prints must not pass for an answer
    _, converter = map(_load, _EXTENSIONS, paths)
    while True:
        request = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)  # its signal ends the process
        try:
            answer = converter.Convert(*request)
        except Exception as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve(sys.argv[1:])
