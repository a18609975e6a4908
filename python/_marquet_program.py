"""Starts the native program in the wheel. It lies outside the package, whose import would load NumPy."""

import os
import signal
import sys


def main() -> None:
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "marquet", "bin", "marquet")
    os.execv(program, [program, *sys.argv[1:]])
