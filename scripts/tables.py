"""Runs the grid, times the replicates, or builds the tables. See the Makefile."""

from orthogen.system.stopping import stoppable

if __name__ == "__main__":
    with stoppable():
        from orthogen.paper.reproduce import main  # slow, so Ctrl-C may well come now

        main()
