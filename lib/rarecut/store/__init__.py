"""Model versions on any file system."""

from rarecut.store.versions import Store

__all__ = ["Store"]
