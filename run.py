"""Runs one experiment, or a sweep with -m. See README.md."""

from orthogen.experiment.main import main

if __name__ == "__main__":
    main()
