"""Compares rows in any order, by their number and the sum of their hashes."""

from pathlib import Path

import duckdb

from .data import WORK
from .peers import duckdb_query, output_columns
from .workloads import Workload

Digest = tuple[int, int]


class Reference:
    """DuckDB's rows for a workload: as exact text, and as typed values for peers that rewrite 1.50 as 1.5."""

    def __init__(self, work: Workload) -> None:
        self.work = work
        self.names = [label for _, _, label in output_columns(work)]
        self.database = duckdb.connect(config={"temp_directory": str(WORK / "temp"), "memory_limit": "6GB"})
        self.database.execute("SET enable_progress_bar = false")
        self.digests: dict[bool, Digest] = {}

    def check(self, output: Path, typed: bool, who: str) -> None:
        query = duckdb_query(self.work, typed)
        if typed not in self.digests:
            self.digests[typed] = self.digest(f"({query})")
        types = {name: kind for name, kind, *_ in self.database.execute(f"DESCRIBE {query}").fetchall()}
        files = f"{output}/part-*" if output.is_dir() else output
        written = self.digest(f"read_csv('{files}', header = true, auto_detect = false, max_line_size = 20000000, columns = {types})")
        if written != self.digests[typed]:
            raise SystemExit(f"{who} gave other rows than DuckDB: {written[0]} against {self.digests[typed][0]}")

    def digest(self, source: str) -> Digest:
        values = ", ".join(f'"{name}"' for name in self.names)
        rows, total = self.database.execute(f"SELECT count(*), sum(hash({values})) FROM {source}").fetchall()[0]
        return rows, total
