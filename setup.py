"""Builds the C module. Without a compiler the package still installs, and uses NumPy."""

from pathlib import Path

import numpy
from setuptools import Extension, setup

SOURCES = Path("fl_client/runtime/native/c")
# Never -march=native: the vector instructions are chosen at run time.
FLAGS = ["-O3", "-g0", "-std=gnu11", "-fwrapv", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]

setup(
    ext_modules=[
        Extension(
            "fl_client.runtime.native._machine",
            sources=sorted(map(str, SOURCES.glob("*.c"))),
            include_dirs=[numpy.get_include()],
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            extra_compile_args=[*FLAGS, "-fvisibility=hidden", "-pthread"],
            extra_link_args=["-pthread"],
            optional=True,
        )
    ]
)
