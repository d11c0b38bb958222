"""The `arrowfeed` command, also run as `python -m arrowfeed`."""

import sys

from . import _native


def main() -> int:
    """Runs the command in `sys.argv`, and gives its exit code."""
    try:
        # Under `python -m`, the first argument is this file's path, which the usage text would show.
        return _native.run_command_line(["arrowfeed", *sys.argv[1:]])
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
