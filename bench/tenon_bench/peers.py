"""Runs one workload on one peer, in a process of its own, and prints the seconds that the join itself took.

usage: python -m tenon_bench.peers WORKLOAD PEER MODE OUTPUT
"""

import csv
import gzip
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars

from . import data
from .workloads import WORKLOADS, Workload

PEERS = ("duckdb", "polars", "clickhouse", "datafusion", "spark")


def modes(work: Workload) -> tuple[str, ...]:
    """A peer is timed with guessed types and with all columns as text, and the faster counts."""
    if work.query or kind(work.left) != "csv":
        return ("typed",)
    return ("text",) if work.only_text else ("text", "typed")


def kind(name: str | Path) -> str:
    return {".parquet": "parquet", ".jsonl": "json"}.get(Path(name).suffix, "csv")


def delimiter(name: str) -> str:
    return "\t" if name.endswith(".tsv") else ","


def first_file(name: str) -> Path:
    path = data.path(name)
    return min(path.iterdir()) if path.is_dir() else path


def pattern(name: str) -> str:
    path = data.path(name)
    return f"{path}/*{first_file(name).suffix}" if path.is_dir() else str(path)


def columns(name: str) -> list[str]:
    path = first_file(name)
    if kind(name) == "parquet":
        return list(polars.read_parquet_schema(path))
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        return (
            list(json.loads(next(file))) if kind(name) == "json" else next(csv.reader(file, delimiter=delimiter(name)))
        )


def output_columns(work: Workload) -> list[tuple[str, str, str]]:
    """The side, the name and the output name of each column that Tenon writes."""
    left = [("l", name, name) for name in columns(work.left)]
    taken, keys = {name for _, name, _ in left}, {right for _, right in work.on}
    right = [
        ("r", name, f"{name}_right" if name in taken else name) for name in columns(work.right) if name not in keys
    ]
    every = left if work.how in ("semi", "anti") else left + right
    return [next(column for column in every if column[2] == name) for name in work.select] or every


def sql(work: Workload, sources: list[str], one_sided: str = "LEFT ") -> str:
    if work.query:
        return work.query.sql.format(*sources)
    left, right = sources
    keys = dict(work.on) if work.how in ("right", "full") else {}
    shown = [
        f'coalesce(l."{name}", r."{keys[name]}") AS "{label}"'
        if side == "l" and name in keys
        else f'{side}."{name}" AS "{label}"'
        for side, name, label in output_columns(work)
    ]
    compare = 'lower(l."{}") = lower(r."{}")' if work.ignore_case else 'l."{}" = r."{}"'
    how = (one_sided if work.how in ("semi", "anti") else "") + work.how.upper()
    condition = " AND ".join(compare.format(*pair) for pair in work.on)
    return f"SELECT {', '.join(shown)} FROM {left} l {how} JOIN {right} r ON {condition}"


def duckdb_query(work: Workload, typed: bool) -> str:
    def source(name: str) -> str:
        return (
            f"read_csv('{pattern(name)}', all_varchar = {not typed})" if kind(name) == "csv" else f"'{pattern(name)}'"
        )

    return sql(work, [source(name) for name in work.inputs], one_sided="")


def duckdb_job(work: Workload, typed: bool, output: Path) -> Callable[[], object]:
    import duckdb

    settings = {"preserve_insertion_order": "false", "temp_directory": str(data.WORK / "temp")}
    connection = duckdb.connect(
        config={**settings, **({"memory_limit": work.memory_limit} if work.memory_limit else {})}
    )
    connection.execute("SET enable_progress_bar = false")
    query = f"COPY ({duckdb_query(work, typed)}) TO '{output}'"
    return lambda: connection.execute(query)


def polars_job(work: Workload, typed: bool, output: Path) -> Callable[[], object]:
    def scan(name: str) -> polars.LazyFrame:
        if kind(name) == "csv":
            return polars.scan_csv(pattern(name), infer_schema=typed, separator=delimiter(name))
        return polars.scan_parquet(pattern(name)) if kind(name) == "parquet" else polars.scan_ndjson(pattern(name))

    def keys(side: int) -> list[polars.Expr]:
        plain = [polars.col(pair[side]) for pair in work.on]
        return [key.str.to_lowercase() for key in plain] if work.ignore_case else plain

    labels = [] if work.query else [label for _, _, label in output_columns(work)]
    how: Any = work.how
    settings: dict[str, Any] = {"maintain_order": bool(work.query and work.query.ordered_by), "engine": "streaming"}

    def join(left: polars.LazyFrame, right: polars.LazyFrame) -> polars.LazyFrame:
        return left.join(right, left_on=keys(0), right_on=keys(1), how=how, coalesce=not work.ignore_case).select(
            labels
        )

    def run() -> None:
        rows = (work.query.polars if work.query else join)(*map(scan, work.inputs))
        if kind(output) == "parquet":
            rows.sink_parquet(output, compression="snappy", **settings)
        else:
            (rows.sink_csv if kind(output) == "csv" else rows.sink_ndjson)(output, **settings)

    return run


def clickhouse_job(work: Workload, typed: bool, output: Path) -> Callable[[], object]:
    from chdb import session

    formats = {"csv": "CSVWithNames", "parquet": "Parquet", "json": "JSONEachRow"}

    def source(name: str) -> str:
        text = "Nullable(String)" if work.only_text else "String"
        structure = "" if typed else ", '" + ", ".join(f"`{column}` {text}" for column in columns(name)) + "'"
        return f"file('{pattern(name)}', {formats[kind(name)]}{structure})"

    connection = session.Session()
    connection.query(
        "SET join_use_nulls = 1, format_csv_null_representation = '', input_format_csv_trim_whitespaces = 0"
    )
    connection.query("SET output_format_parquet_compression_method = 'snappy'")
    query = (
        f"INSERT INTO FUNCTION file('{output}', {formats[kind(output)]}) {sql(work, list(map(source, work.inputs)))}"
    )
    return lambda: connection.query(query)


def datafusion_job(work: Workload, typed: bool, output: Path) -> Callable[[], object]:
    import datafusion
    import pyarrow

    config = datafusion.SessionConfig().set("datafusion.execution.parquet.compression", "snappy")
    context = datafusion.SessionContext(
        config.set("datafusion.catalog.newlines_in_values", str("line-breaks" in work.left).lower())
    )
    tables = [f"t{index}" for index in range(len(work.inputs))]
    query = f"COPY ({sql(work, tables)}) TO '{output}' STORED AS {kind(output)}"

    def run() -> None:
        for table, name in zip(tables, work.inputs, strict=True):
            path = data.path(name)
            options: dict[str, Any] = {"file_extension": first_file(name).suffix}
            if kind(name) == "csv":
                options["schema"] = (
                    None if typed else pyarrow.schema([(column, pyarrow.string()) for column in columns(name)])
                )
                options["file_compression_type"] = "gzip" if name.endswith(".gz") else None
            getattr(context, f"register_{kind(name)}")(table, str(path), **options)
        context.sql(query).collect()

    return run


def spark_session() -> Any:
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"

    settings = {
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
        "driver.memory": "8g",
    }
    settings |= {
        "sql.shuffle.partitions": "8",
        "ui.showConsoleProgress": "false",
        "log.level": "OFF",
        "sql.ansi.doubleQuotedIdentifiers": "true",
    }
    builder = SparkSession.builder.master("local[*]")
    return builder.config(map={f"spark.{name}": value for name, value in settings.items()}).getOrCreate()


def spark_job(work: Workload, typed: bool, output: Path) -> Callable[[], object]:
    spark = spark_session()

    def run() -> None:
        for table, name in zip("ab", work.inputs, strict=True):
            spark.read.csv(pattern(name), header=True, inferSchema=typed).createOrReplaceTempView(table)
        spark.sql(sql(work, ["a", "b"])).write.csv(
            str(output), header=True, ignoreLeadingWhiteSpace=False, ignoreTrailingWhiteSpace=False
        )

    return run


JOBS = dict(zip(PEERS, (duckdb_job, polars_job, clickhouse_job, datafusion_job, spark_job), strict=True))

if __name__ == "__main__":
    workload, peer, mode, target = sys.argv[1:]
    job = JOBS[peer](WORKLOADS[workload], mode == "typed", Path(target))
    started = time.perf_counter()
    job()
    print(time.perf_counter() - started)
