"""Prints Markdown tables of our speed on the backend that KERAS_BACKEND names.

A ratio is the peer's time over ours, so above 1 we are faster.
"""

import argparse
import re

import numpy as np

from benchmarks import exports, memory, models, survey, tables
from benchmarks.jobs import JOBS
from benchmarks.timing import BACKEND

TABLES = {
    table.__name__: table
    for table in (
        survey.survey,
        tables.overlap,
        tables.free_sizes,
        tables.eager,
        tables.grid,
        tables.first_call,
        memory.images,
        memory.long_signals,
        models.steps,
        models.stalls,
        exports.exports,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--only", default="", help="a pattern for the layers' names")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes")
    options = parser.parse_args()
    names = [name for name in JOBS if re.search(options.only, name)]
    for table in options.tables:
        print(f"\n## {table}, on {BACKEND}\n")
        rows = TABLES[table](names, np.random.default_rng(options.seed))
        for i, row in enumerate(rows):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if i == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
