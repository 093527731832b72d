"""Runs one experiment, or a sweep with -m. See README.md."""

import sys

from orthogen.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
