"""`orthogen example`."""

from argparse import Namespace

from orthogen.app.examples import write_example


def run(options: Namespace) -> None:
    names = write_example(options.folder, options.kind, options.patients)
    print(f"Wrote {', '.join(names[:-1])} and {names[-1]}. Next: orthogen check {options.folder / names[0]}")
