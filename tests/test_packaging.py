"""An editable install reads the checkout, so no other test would miss a file that the wheel leaves out."""

import tomllib

from tests.support.paths import ROOT

PACKAGE = ROOT / "fl_client"


def test_the_wheel_gets_every_data_file():
    patterns = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]["fl_client"]
    listed = {path for pattern in patterns for path in PACKAGE.glob(pattern)}
    code = (".py", ".pyc", ".so", ".c", ".h")
    found = {path for path in PACKAGE.rglob("[!.]*") if path.is_file() and not set(code) & set(path.suffixes)}
    assert found == listed
