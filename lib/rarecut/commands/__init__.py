"""Settings and the command line: parse, read, call, write."""

from rarecut.commands.program import main

__all__ = ["main"]
