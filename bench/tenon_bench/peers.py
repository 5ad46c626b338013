"""Runs one workload on one peer, in a process of its own, and prints the seconds that the join itself took.

usage: python -m tenon_bench.peers WORKLOAD PEER MODE OUTPUT
"""

import csv
import gzip
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import data
from .workloads import WORKLOADS, Workload

# Each peer is timed in each of its modes, and its best one counts.
MODES = {
    "duckdb": ("text", "typed"),
    "polars": ("text", "typed"),
    "clickhouse": ("text", "typed"),
    "datafusion": ("text", "typed"),
}


def first_file(name: str) -> Path:
    path = data.path(name)
    return min(path.iterdir()) if path.is_dir() else path


def pattern(name: str) -> str:
    path = data.path(name)
    return f"{path}/*{first_file(name).suffix}" if path.is_dir() else str(path)


def columns(name: str) -> list[str]:
    path = first_file(name)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        return next(csv.reader(file))


def output_columns(work: Workload) -> list[tuple[str, str, str]]:
    """The side, the name and the output name of each column that Tenon writes."""
    left = [("l", name, name) for name in columns(work.left)]
    taken, keys = {name for _, name, _ in left}, {right for _, right in work.on}
    right = [("r", name, f"{name}_right" if name in taken else name) for name in columns(work.right) if name not in keys]
    every = left if work.how in ("semi", "anti") else left + right
    return [next(column for column in every if column[2] == name) for name in work.select] or every


def sql(work: Workload, left: str, right: str, one_sided: str = "LEFT ") -> str:
    keys = dict(work.on) if work.how in ("right", "full") else {}
    shown = [
        f'coalesce(l."{name}", r."{keys[name]}") AS "{label}"' if side == "l" and name in keys else f'{side}."{name}" AS "{label}"'
        for side, name, label in output_columns(work)
    ]
    compare = 'lower(l."{}") = lower(r."{}")' if work.ignore_case else 'l."{}" = r."{}"'
    how = (one_sided if work.how in ("semi", "anti") else "") + work.how.upper()
    return f"SELECT {', '.join(shown)} FROM {left} l {how} JOIN {right} r ON {' AND '.join(compare.format(*pair) for pair in work.on)}"


def duckdb_query(work: Workload, typed: bool) -> str:
    left, right = (f"read_csv('{pattern(name)}', all_varchar = {not typed})" for name in (work.left, work.right))
    return sql(work, left, right, one_sided="")


def duckdb_job(work: Workload, typed: bool, output: Path) -> Callable[[], object]:
    import duckdb

    settings = {"preserve_insertion_order": "false", "temp_directory": str(data.WORK / "temp")}
    connection = duckdb.connect(config={**settings, **({"memory_limit": work.memory_limit} if work.memory_limit else {})})
    connection.execute("SET enable_progress_bar = false")
    query = f"COPY ({duckdb_query(work, typed)}) TO '{output}'"
    return lambda: connection.execute(query)


def polars_job(work: Workload, typed: bool, output: Path) -> Callable[[], object]:
    import polars

    def keys(side: int) -> list[polars.Expr]:
        plain = [polars.col(pair[side]) for pair in work.on]
        return [key.str.to_lowercase() for key in plain] if work.ignore_case else plain

    labels, how = [label for _, _, label in output_columns(work)], work.how
    kind: Any = how

    def run() -> None:
        left, right = (polars.scan_csv(pattern(name), infer_schema=typed) for name in (work.left, work.right))
        joined = left.join(right, left_on=keys(0), right_on=keys(1), how=kind, coalesce=not work.ignore_case)
        joined.select(labels).sink_csv(output, maintain_order=False, engine="streaming")

    return run


def clickhouse_job(work: Workload, typed: bool, output: Path) -> Callable[[], object]:
    from chdb import session

    def source(name: str) -> str:
        kind = "Nullable(String)" if work.only_text else "String"
        structure = "" if typed else ", '" + ", ".join(f"`{column}` {kind}" for column in columns(name)) + "'"
        return f"file('{pattern(name)}', CSVWithNames{structure})"

    connection = session.Session()
    connection.query("SET join_use_nulls = 1, format_csv_null_representation = '', input_format_csv_trim_whitespaces = 0")
    query = f"INSERT INTO FUNCTION file('{output}', CSVWithNames) {sql(work, source(work.left), source(work.right))}"
    return lambda: connection.query(query)


def datafusion_job(work: Workload, typed: bool, output: Path) -> Callable[[], object]:
    import datafusion
    import pyarrow

    context = datafusion.SessionContext()
    query = f"COPY ({sql(work, 'a', 'b')}) TO '{output}'"

    def run() -> None:
        for table, name in (("a", work.left), ("b", work.right)):
            schema = None if typed else pyarrow.schema([(column, pyarrow.string()) for column in columns(name)])
            packed: dict[str, Any] = {"file_extension": ".gz", "file_compression_type": "gzip"} if name.endswith(".gz") else {}
            context.register_csv(table, str(data.path(name)), schema=schema, **packed)
        context.sql(query).collect()

    return run


JOBS = {"duckdb": duckdb_job, "polars": polars_job, "clickhouse": clickhouse_job, "datafusion": datafusion_job}

if __name__ == "__main__":
    workload, peer, mode, target = sys.argv[1:]
    job = JOBS[peer](WORKLOADS[workload], mode == "typed", Path(target))
    started = time.perf_counter()
    job()
    print(time.perf_counter() - started)
