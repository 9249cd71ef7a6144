"""Becomes the `tutti` command."""

import os
import signal
import sys

from tutti._library import PACKAGE


def main() -> None:
    # Python ignores these two, and an ignored signal would stay so in the job's programs.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = os.path.join(PACKAGE, "bin", "tutti")
    try:
        os.execv(command, [command, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"tutti: cannot run {command}: {error.strerror}")


if __name__ == "__main__":
    main()
