"""The `caravan` command: becomes the program that the package carries."""

import os
import signal
import sys

from ._library import native_file


def main() -> None:
    program = native_file("bin", "caravan")
    # Python ignores these, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"caravan: cannot run {program}: {error.strerror}; install the package again, or build with ./run.sh")


if __name__ == "__main__":
    main()
