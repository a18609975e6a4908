from pathlib import Path

from . import _core


def delegate_path() -> str:
    """The library to give to TFLite's `load_delegate`, so that an interpreter runs its model on Marquet."""
    return str(Path(_core.__file__).absolute().parent / "lib" / "libmarquet_delegate.so")
