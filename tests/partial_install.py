"""A pytest plugin for an environment that lacks some extras: it skips the tests that use one.

`make quick` and `make lowest` load it. `make test` does not, so there a missing package is an error.

While pytest imports the tests, each absent package has a stand-in, so a file may import TensorFlow for only some of its
tests. The stand-ins leave `sys.modules` before any test runs: the product finds the environment as it is, and a test
fails if the product asks for an extra that the test has not declared with `@pytest.mark.needs`.
"""

import sys

import pytest

from fl_client.common.extras import is_installed

OPTIONAL = [
    "PIL",
    "adios2",
    "hatchet",
    "keras",
    "opendp",
    "pandas",
    "polars",
    "psutil",
    "pyarrow",
    "pyarrow.parquet",
    "ray",
    "selenium",
    "tensorflow",
    "tokenizers",
]


class StandIn:
    """An absent package, or anything in it. Calling it skips the test or, during an import, the whole file."""

    def __init__(self, package):
        self._package = package

    def __call__(self, *arguments, **keywords):
        pytest.skip(f"needs {self._package}", allow_module_level=True)

    def __getattr__(self, name):
        if name in ("__path__", "__mro_entries__"):  # to import one of its modules, or to subclass it
            self()
        # Tools ask every module for `__file__` and its like. `__internal__` is a part of TensorFlow.
        if name.startswith("__") and name != "__internal__":
            raise AttributeError(name)
        return self


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    absent = [name for name in OPTIONAL if not is_installed(name.partition(".")[0])]
    with pytest.MonkeyPatch.context() as patch:
        for name in absent:
            patch.setitem(sys.modules, name, StandIn(name))
        return (yield)


def pytest_runtest_setup(item):
    needed = {name for mark in item.iter_markers("needs") for name in mark.args}
    if hasattr(item, "callspec") and item.callspec.params.get("engine") == "tensorflow":
        needed.add("tensorflow")
    for package in sorted(needed):
        if not is_installed(package):
            pytest.skip(f"needs {package}")
