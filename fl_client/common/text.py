"""Text for a terminal."""


def printable(text: str) -> str:
    """Escapes control characters, so that names from plans and files cannot drive the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
