"""Runs one experiment, or a sweep with -m. See README.md.

Hydra's tab completion serves only a script with these words in it: @hydra.main
"""

import sys

from orthogen.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
