"""The flags that commands share."""

import argparse

import pytest

from fl_client.cli import serve, simulate


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("command", [serve, simulate])
@pytest.mark.parametrize("flag", ["--max-epsilon", "--cohort-size"])
def test_the_help_describes_the_privacy_flags(command, flag):
    command.add_arguments(parser := argparse.ArgumentParser())
    assert f"\n  {flag} " in parser.format_help()
