"""What PyInstaller needs to freeze an app that embeds us. It finds this through an entry point."""

from pathlib import Path


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]
