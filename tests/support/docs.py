"""The examples in a page of the docs."""

import re
import shlex


def blocks(text, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(block):
    """As in a shell, a # starts a comment only at the start of a word."""
    lines = re.sub(r"(^|\s)#.*", "", block.replace("\\\n", ""), flags=re.MULTILINE).splitlines()
    return list(filter(None, map(shlex.split, lines)))
