"""Compares rows in any order, by their number and the sum of their hashes."""

import math
from pathlib import Path

import duckdb

from .data import WORK
from .peers import duckdb_query
from .peers import kind as file_kind
from .workloads import Workload

# The number of rows, the sum of their hashes, and a weighted sum of each inexact column.
Digest = tuple[int, int, list[float]]
TOLERANCE = 1e-11


class OtherRows(Exception):
    pass


class Reference:
    """DuckDB's rows for a workload: as exact text, and as typed values for peers that rewrite 1.50 as 1.5."""

    def __init__(self, work: Workload) -> None:
        self.work = work
        self.database = duckdb.connect(config={"temp_directory": str(WORK / "temp"), "memory_limit": "6GB"})
        self.database.execute("SET enable_progress_bar = false")
        self.digests: dict[bool, Digest] = {}

    def check(self, output: Path, typed: bool, who: str) -> None:
        query = duckdb_query(self.work, typed)
        if typed not in self.digests:
            self.digests[typed] = self.digest(f"({query})")
        types = {name: kind for name, kind, *_ in self.database.execute(f"DESCRIBE {query}").fetchall()}
        files = f"{output}/part-*" if output.is_dir() else output
        casts = ", ".join(f'"{name}"::{kind} AS "{name}"' for name, kind in types.items())
        source = {
            "csv": f"read_csv('{files}', header = true, auto_detect = false, columns = {types})",
            "json": f"read_json('{files}', format = 'newline_delimited', columns = {types})",
            "parquet": f"(SELECT {casts} FROM read_parquet('{files}'))",
        }[file_kind(output)]
        written, expected = self.digest(source), self.digests[typed]
        sums = zip(written[2], expected[2], strict=True)
        if written[:2] != expected[:2] or not all(math.isclose(*pair, rel_tol=TOLERANCE) for pair in sums):
            raise OtherRows(f"{who} gave other rows than DuckDB: {written} against {expected}")
        if self.work.query and (order := self.work.query.ordered_by):
            falls = f"SELECT count(*) FROM (SELECT {order} < lag({order}) OVER () AS falls FROM {source}) WHERE falls"
            if self.database.execute(falls).fetchall()[0][0]:
                raise OtherRows(f"{who} gave its rows out of order")

    def digest(self, source: str) -> Digest:
        inexact = self.work.query.inexact if self.work.query else ()
        exact = f"* EXCLUDE ({', '.join(inexact)})" if inexact else "*"
        # The weights tie each inexact value to the rest of its row.
        sums = ", ".join(f"fsum({name} * (1 + row_hash % 1000))" for name in inexact)
        hashed = f"SELECT hash(*COLUMNS({exact})) AS row_hash, * FROM {source}"
        return self.database.execute(f"SELECT count(*), sum(row_hash), [{sums}] FROM ({hashed})").fetchall()[0]
