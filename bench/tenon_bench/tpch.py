"""The 22 queries of TPC-H at scale 1, file to file. This is derived from TPC-H, and is no audited TPC-H result.

As a program, it runs the queries on one peer and prints the seconds of each.
usage: python -m tenon_bench.tpch PEER FORMAT OUTPUT_FOLDER QUERY...
"""

import csv
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

from . import cluster, data
from .measure import TEMP, run
from .peers import spark_session

TABLES = ("lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region")
# The specification's validation parameters, and its row limits.
PARAMETERS = (
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY,0.0001",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BOX",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
)
LIMITS = {2: 100, 3: 10, 10: 20, 18: 100, 21: 100}
NUMBERS = range(1, 23)
PEER_TIMEOUT = 60
GENERATOR = "tpchgen-4.0.0"


def query_file(number: int) -> Path:
    """The templates come with the crate that generates the tables."""
    file = data.DATA / "tpch" / f"{number}.sql"
    if not file.exists():
        subprocess.run(["cargo", "info", GENERATOR.replace("-", "@")], cwd="/", check=True, capture_output=True)
        registry = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
        templates = next(registry.glob(f"*/{GENERATOR}/src/q_and_a/queries.rs")).read_text()
        text = templates.split(f'const Q{number}: &str = r#"')[1].split('"#')[0]
        for place, value in reversed(list(enumerate(PARAMETERS[number - 1].split(","), 1))):
            text = text.replace(f":{place}", value)
        statements = text.replace("day (3)", "day").replace(":s", "").split(";")
        if view := re.match(r"\s*create view(.*?\))\s*as(.*)", statements[0], re.DOTALL):
            statements[0] = f"with {view[1]} as ({view[2]}) {statements[1]}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(statements[0] + (f" limit {LIMITS[number]}" if number in LIMITS else ""))
    return file


def paths(kind: str) -> dict[str, Path]:
    return {table: data.path(f"{table}.{kind}") for table in TABLES}


def peer_runner(peer: str, kind: str) -> Callable[[str, Path], object]:
    """Each peer guesses the types of text when its tables are declared, which is not timed."""
    if peer == "duckdb":
        connection = duckdb.connect(config={"enable_external_file_cache": False})
        connection.execute("SET enable_progress_bar = false")
        for table, path in paths(kind).items():
            connection.execute(f"CREATE VIEW {table} AS FROM '{path}'")
        return lambda query, output: connection.execute(f"COPY ({query}) TO '{output}'")
    if peer == "polars":
        import polars

        def scan(path: Path) -> polars.LazyFrame:
            return polars.scan_csv(path, try_parse_dates=True) if kind == "csv" else polars.scan_parquet(path)

        frames = polars.SQLContext({table: scan(path) for table, path in paths(kind).items()})
        return lambda query, output: frames.execute(query).collect(engine="streaming").write_csv(output)
    if peer == "clickhouse":
        from chdb import session

        house = session.Session()
        house.query(
            "SET join_use_nulls = 1, format_csv_null_representation = '', input_format_csv_trim_whitespaces = 0"
        )
        for table, path in paths(kind).items():
            house.query(f"CREATE TABLE {table} AS file('{path}')")
        return lambda query, output: output.write_bytes(house.query(query, "CSVWithNames").bytes())
    if peer == "datafusion":
        import datafusion

        context = datafusion.SessionContext()
        for table, path in paths(kind).items():
            getattr(context, f"register_{kind}")(table, str(path))
        return lambda query, output: context.sql(f"COPY ({query}) TO '{output}' STORED AS CSV").collect()
    spark = spark_session()
    for table, path in paths(kind).items():
        frame = (
            spark.read.csv(str(path), header=True, inferSchema=True) if kind == "csv" else spark.read.parquet(str(path))
        )
        frame.createOrReplaceTempView(table)

    def run_on_spark(query: str, output: Path) -> None:
        result = spark.sql(query)
        with output.open("w", newline="") as file:
            csv.writer(file).writerows([result.columns, *result.collect()])

    return run_on_spark


def has_right_rows(number: int, output: Path) -> bool:
    """The reference is DuckDB's answer from Parquet, whose decimals are exact."""
    reference = data.DATA / "tpch" / f"{number}.csv"
    if not reference.exists():
        peer_runner("duckdb", "parquet")(query_file(number).read_text(), reference)

    def is_alike(one: str, other: str) -> bool:
        try:
            return math.isclose(float(one), float(other), rel_tol=1e-9, abs_tol=1e-4)
        except ValueError:
            return one.strip() == other.strip()

    ours, theirs = (
        [value for row in list(csv.reader(file.open()))[1:] for value in row] for file in (output, reference)
    )
    return len(ours) == len(theirs) and all(map(is_alike, ours, theirs))


def time_tenon(number: int, kind: str, out: Path, options: list[str], servers: cluster.Cluster | None) -> float:
    prefix, output = "cluster:" if servers else "", out / "tenon.csv"
    tables = [f"--table={table}={prefix}{path}" for table, path in paths(kind).items()]
    command = [str(cluster.TENON), "sql", "-f", str(query_file(number)), *tables, *options, "-q", "--overwrite"]
    timing, _ = run(
        [*command, "--temp-dir", str(TEMP), "-o", f"{prefix}{output}"], servers.environment if servers else None
    )
    if not has_right_rows(number, output):
        raise SystemExit(f"Tenon gave other rows than DuckDB for query {number}")
    return timing.seconds


def time_peer(peer: str, kind: str, out: Path, numbers: list[int]) -> dict[int, float]:
    """Leaves out the queries that fail, take too long or give other rows."""
    command = [sys.executable, "-m", "tenon_bench.tpch", peer, kind, str(out), *map(str, numbers)]
    try:
        printed = subprocess.run(command, capture_output=True, timeout=PEER_TIMEOUT * len(numbers), check=False).stdout
    except subprocess.TimeoutExpired:
        return {}
    seconds = dict(json.loads(line) for line in printed.splitlines() if line.startswith(b"["))
    return {number: own for number, own in seconds.items() if has_right_rows(number, out / f"{number}.csv")}


def against_peers(kind: str, out: Path, runs: int, peers: list[str]) -> str:
    lines, leads, totals = (
        [f"| query | tenon | {' | '.join(peers)} | lead |", "| --- " * (len(peers) + 3) + "|"],
        [],
        [],
    )
    for number in NUMBERS:
        ours = statistics.median(time_tenon(number, kind, out, [], None) for _ in range(runs))
        samples = [time_peer(peer, kind, out, runs * [number]).get(number) for peer in peers]
        best = min((seconds for seconds in samples if seconds), default=math.nan)
        leads.append(best / ours)
        totals.append((ours, best))
        cells = " | ".join(f"{seconds:.3f} s" if seconds else "failed" for seconds in [ours, *samples])
        lines.append(f"| {number} | {cells} | {leads[-1]:.2f}x |")
    ours, best = map(sum, zip(*totals, strict=True))
    lead = statistics.geometric_mean(leads)
    return "\n".join(lines) + f"\n\nTPC-H from {kind}: {ours:.2f} s, the fastest peers {best:.2f} s; lead {lead:.2f}x"


def on_cluster(out: Path, runs: int) -> str:
    """Each run has a new cluster, so that no hash table is cached from the run before."""
    lines = []
    for kind in "csv", "parquet":
        totals = []
        for _ in range(runs):
            with cluster.start(2, Path("/"), TEMP) as servers:
                totals.append(sum(time_tenon(number, kind, out, [], servers) for number in NUMBERS))
        spark = time_peer("spark", kind, out, list(NUMBERS))
        ours, theirs = statistics.median(totals), sum(spark.values())
        lines.append(
            f"TPC-H from {kind} on two workers: {ours:.1f} s; "
            f"Spark {theirs:.1f} s for {len(spark)} right answers, {theirs / ours:.1f}x"
        )
    return "\n".join(lines)


def in_little_memory(out: Path, _runs: int) -> str:
    totals = {
        kind: sum(time_tenon(number, kind, out, ["--memory-limit", "256MiB"], None) for number in NUMBERS)
        for kind in ("csv", "parquet")
    }
    return "TPC-H under 256 MiB: " + ", ".join(f"{seconds:.1f} s from {kind}" for kind, seconds in totals.items())


def main() -> None:
    peer, kind, folder, *numbers = sys.argv[1:]
    runner = peer_runner(peer, kind)
    seconds: dict[int, list[float]] = {}
    for number in map(int, numbers):
        query, started = query_file(number).read_text(), time.perf_counter()
        runner(query, Path(folder) / f"{number}.csv")
        seconds.setdefault(number, []).append(time.perf_counter() - started)
    for number, all_runs in seconds.items():
        print(json.dumps([number, statistics.median(all_runs)]))


if __name__ == "__main__":
    main()
