"""The file of a saved model: plain data in a zip archive, which is read without running code.

`archive` writes and reads the file, and `records` lists the classes that it can hold. docs/saving.md has the format.
"""

from .archive import VERSION, read, write

__all__ = ["VERSION", "read", "write"]
