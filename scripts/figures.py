"""Rebuilds the studies' tables and figures from their rows, and the tables that the docs quote."""

import argparse
from pathlib import Path

from orthogen.experiment.results import read_results
from orthogen.paper.grid import standard_rows
from orthogen.paper.outside import headline
from orthogen.paper.quotes import refresh_quotes
from orthogen.paper.studies import recipes_table, study_tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("results"))
    results = parser.parse_args().results
    tables = study_tables(results / "studies", read_results)
    rows = standard_rows(read_results(results / "tables"))
    tables["headline"] = headline(rows)
    tables["recipes"] = recipes_table(rows)
    for name, file in {"runtime": "table8.md", "survival": "survival.md", "tumour": "tumour.md"}.items():
        tables[name] = (results / file).read_text(encoding="utf-8").partition("\n\n")[2]
    for name, table in tables.items():
        print(f"{name}\n{table}")
    if results == Path("results"):
        refresh_quotes([Path("README.md"), *Path("docs").glob("*.md")], tables)


if __name__ == "__main__":
    main()
