"""The command line. Its modules import NumPy and LLVM only inside functions, so that --help answers at once."""

from samebits.cli.app import main

__all__ = ["main"]
