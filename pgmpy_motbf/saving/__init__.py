"""The file of a saved model: plain data in a zip archive, which is read without running code."""

from .archive import FORMAT, VERSION, read, write

__all__ = ["FORMAT", "VERSION", "read", "write"]
