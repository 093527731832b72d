"""Runs the grid, times the replicates, or builds the tables. See the Makefile."""

from orthogen.experiment.reproduce import main

if __name__ == "__main__":
    main()
