"""What is timed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from .db_benchmark import VARIANTS


@dataclass(frozen=True)
class Query:
    """In `arguments` and `sql`, {0}, {1} and so on stand for the inputs."""

    arguments: str
    sql: str
    polars: Callable[..., Any]
    more: tuple[str, ...] = ()
    # An SQL expression that must never fall from one row to the next.
    ordered_by: str | None = None
    # The peers that have no such SQL, or only one that gives other rows.
    not_for: tuple[str, ...] = ()
    # The columns that are sums or means of floats, whose last digits depend on the order of the additions.
    inexact: tuple[str, ...] = ()


@dataclass(frozen=True)
class Workload:
    left: str
    right: str
    on: tuple[tuple[str, str], ...]
    how: str = "inner"
    select: tuple[str, ...] = ()
    ignore_case: bool = False
    output: str = "out.csv"
    memory_limit: str | None = None
    # Further options for Tenon, which do not change the rows.
    options: tuple[str, ...] = ()
    # With workers, Tenon runs on a cluster of that many, each with one thread.
    workers: int = 0
    # None for all that are asked for. DuckDB's rows are the reference either way.
    peers: tuple[str, ...] | None = None
    # The workload that Tenon's time is also compared with.
    baseline: str | None = None
    # Also time just writing the output, or reading the inputs and writing it, or decompressing the left side.
    floor: str | None = None
    # Some inputs hold text such as NA among numbers, which a peer's guessed types would not survive.
    only_text: bool = False
    # How Tenon is called, if not by its command with paths: "pipes" or "grpc".
    through: str | None = None
    # For what is not a join of two tables. Then `on` and `how` are not used, and `right` may be empty.
    query: Query | None = None

    @property
    def inputs(self) -> list[str]:
        return [name for name in (self.left, self.right, *(self.query.more if self.query else ())) if name]

    def small(self) -> "Workload":
        """The same on the first rows of each input."""
        query = self.query and replace(self.query, more=tuple(f"head/{name}" for name in self.query.more))
        return replace(self, left=f"head/{self.left}", right=self.right and f"head/{self.right}", query=query)


LOOKUP = Workload("lineitem.csv", "supplier.csv", (("l_suppkey", "s_suppkey"),), floor="write")
BIG_BIG = Workload("lineitem.csv", "orders.csv", (("l_orderkey", "o_orderkey"),))
NARROW = Workload("narrow-left.csv", "narrow-right.csv", (("id", "id"),), "left")
LEFT = replace(LOOKUP, right="most-suppliers.csv", how="left", peers=(), floor=None)
PLANES = Workload("flights.csv", "planes.csv", (("tailnum", "tailnum"),), "left", only_text=True)
WEATHER = Workload(
    "flights.csv", "weather.csv", (("origin", "origin"), ("time_hour", "time_hour")), "full", only_text=True
)
SHUFFLE = ("--strategy", "shuffle")
EVEN = replace(NARROW, workers=2, options=(*SHUFFLE, "--partitions", "16"), output="out/", peers=())

PARQUET = Workload("lineitem.parquet", "orders.parquet", BIG_BIG.on, output="out.parquet")
PARTS = replace(PARQUET, right="part.parquet", on=(("l_partkey", "p_partkey"),))
TINY = Workload("ten-left.csv", "ten-right.csv", (("k", "k"),), peers=())

TOP_ONE = Query(
    "group {0} --by l_orderkey --sort-by l_extendedprice:desc --head 1",
    "SELECT * FROM {0} t"
    " QUALIFY row_number() OVER (PARTITION BY l_orderkey ORDER BY l_extendedprice DESC, l_linenumber) = 1",
    lambda items: items.filter(
        pl.int_range(pl.len()).over("l_orderkey") == pl.col("l_extendedprice").arg_max().over("l_orderkey")
    ),
)
TOTALS = Query(
    "group {0} --by l_suppkey --agg count():n,sum(l_quantity):units,max(l_extendedprice):top",
    "SELECT l_suppkey, count(*) AS n, sum(l_quantity) AS units, max(l_extendedprice) AS top"
    " FROM {0} t GROUP BY l_suppkey",
    lambda items: items.group_by("l_suppkey").agg(
        n=pl.len(), units=pl.sum("l_quantity"), top=pl.max("l_extendedprice")
    ),
)
SORTED = Query(
    "group {0} --order-by l_shipdate,l_partkey",
    "SELECT * FROM {0} t ORDER BY l_shipdate, l_partkey",
    lambda items: items.sort("l_shipdate", "l_partkey"),
    ordered_by="(l_shipdate, l_partkey)",
)
AS_OF = Query(
    "join {0} {1} --on l_suppkey=supplier --asof l_shipdate=since --how left",
    "SELECT l.*, r.since, r.price"
    " FROM {0} l ASOF LEFT JOIN {1} r ON l.l_suppkey = r.supplier AND l.l_shipdate >= r.since",
    lambda items, prices: (
        items.with_columns(pl.col("l_shipdate").str.to_date())
        .sort("l_shipdate")
        .join_asof(
            prices.with_columns(pl.col("since").str.to_date()).sort("since"),
            left_on="l_shipdate",
            right_on="since",
            by_left="l_suppkey",
            by_right="supplier",
            check_sortedness=False,
        )
    ),
    not_for=("datafusion",),
)
STAR_COLUMNS = ["l_orderkey", "l_quantity", "l_extendedprice", "o_orderdate", "p_name", "s_name"]
STAR = Query(
    "join {0} {1} --on l_orderkey=o_orderkey --and {2} --on l_partkey=p_partkey --and {3} --on l_suppkey=s_suppkey"
    f" --select {','.join(STAR_COLUMNS)}",
    f"SELECT {', '.join(STAR_COLUMNS)} FROM {{0}} l JOIN {{1}} o ON l_orderkey = o_orderkey"
    " JOIN {2} p ON l_partkey = p_partkey JOIN {3} s ON l_suppkey = s_suppkey",
    lambda items, orders, parts, suppliers: (
        items.join(orders, left_on="l_orderkey", right_on="o_orderkey")
        .join(parts, left_on="l_partkey", right_on="p_partkey")
        .join(suppliers, left_on="l_suppkey", right_on="s_suppkey")
        .select(STAR_COLUMNS)
    ),
    more=("part.csv", "supplier.csv"),
)

KEY_RANGE = Query(
    "join {0} {1} --on l_partkey=p_partkey --left-where l_orderkey<=300000",
    "SELECT l.*, p_name, p_mfgr, p_brand, p_type, p_size, p_container, p_retailprice, p_comment"
    " FROM {0} l JOIN {1} p ON l_partkey = p_partkey WHERE l_orderkey <= 300000",
    lambda items, parts: items.filter(pl.col("l_orderkey") <= 300000).join(
        parts, left_on="l_partkey", right_on="p_partkey"
    ),
)
TOP_TWO = Query(
    "group {0} --by id6 --where v3!= --sort-by v3:desc --head 2 --select id6,v3",
    "SELECT id6, v3 FROM (SELECT id6, v3, row_number() OVER (PARTITION BY id6 ORDER BY v3 DESC) AS place"
    " FROM {0} t WHERE v3 IS NOT NULL) ranked WHERE place <= 2",
    lambda rows: rows.drop_nulls("v3").group_by("id6").agg(pl.col("v3").top_k(2)).explode("v3"),
)


SPREAD = Query(
    "group {0} --by id4,id5 --agg median(v3):middle,stddev(v3):spread",
    "SELECT id4, id5, median(v3) AS middle, stddev(v3) AS spread FROM {0} t GROUP BY id4, id5",
    lambda rows: rows.group_by("id4", "id5").agg(middle=pl.median("v3"), spread=pl.std("v3")),
    inexact=("middle", "spread"),
)
RANGE = Query(
    "group {0} --by id3 --agg max(v1)-min(v2):width",
    "SELECT id3, max(v1) - min(v2) AS width FROM {0} t GROUP BY id3",
    lambda rows: rows.group_by("id3").agg(width=pl.max("v1") - pl.min("v2")),
)
CORRELATION = Query(
    "group {0} --by id2,id4 --agg pow(corr(v1,v2),2):r2",
    "SELECT id2, id4, pow(corr(v1, v2), 2) AS r2 FROM {0} t GROUP BY id2, id4",
    lambda rows: rows.group_by("id2", "id4").agg(r2=pl.corr("v1", "v2") ** 2),
    inexact=("r2",),
)


def aggregation(keys: str, **calls: str) -> Query:
    """Each call, such as `sum(v1)`, comes under the name of its result."""
    sql_names = {"mean(": "avg(", "count()": "count(*)", "count_distinct(": "count(DISTINCT "}

    def in_sql(call: str) -> str:
        return next((call.replace(ours, theirs) for ours, theirs in sql_names.items() if call.startswith(ours)), call)

    def in_polars(call: str) -> pl.Expr:
        function, name = call.removesuffix(")").split("(")
        column = pl.col(name)
        # In SQL, the sum of no values is null, and null is not a distinct value.
        total = pl.when(column.count() > 0).then(column.sum())
        return {"count": pl.len(), "count_distinct": column.drop_nulls().n_unique(), "sum": total}.get(
            function, column.mean()
        )

    return Query(
        f"group {{0}} --by {keys} --agg " + ",".join(f"{call}:{name}" for name, call in calls.items()),
        f"SELECT {keys}, {', '.join(f'{in_sql(call)} AS {name}' for name, call in calls.items())}"
        f" FROM {{0}} t GROUP BY {keys}",
        lambda rows: rows.group_by(keys.split(",")).agg(**{name: in_polars(call) for name, call in calls.items()}),
        inexact=tuple(name for name, call in calls.items() if call.startswith("mean") or call == "sum(v3)"),
    )


# By their numbers in db-benchmark.
JOIN_QUESTIONS = {
    1: ("small", "id1", "inner"),
    2: ("medium", "id2", "inner"),
    3: ("medium", "id2", "left"),
    4: ("medium", "id5", "inner"),
    5: ("big", "id3", "inner"),
}
GROUP_QUESTIONS = {
    1: aggregation("id1", total="sum(v1)"),
    2: aggregation("id1,id2", total="sum(v1)"),
    3: aggregation("id3", total="sum(v1)", average="mean(v3)"),
    4: aggregation("id4", a1="mean(v1)", a2="mean(v2)", a3="mean(v3)"),
    5: aggregation("id6", t1="sum(v1)", t2="sum(v2)", t3="sum(v3)"),
    6: SPREAD,
    7: RANGE,
    8: TOP_TWO,
    9: CORRELATION,
    10: aggregation("id1,id2,id3,id4,id5,id6", total="sum(v3)", n="count()"),
}


def db_benchmark_suites(kind: str, variant: str, writer: str = "") -> dict[str, dict[str, Workload]]:
    """The joins and the group-bys on one kind of file. Without a `writer`, DuckDB has written it."""
    suffix = f"-{writer or kind}" + ("" if variant == "plain" else f"-{variant}")

    def file(table: str) -> str:
        return f"{writer}/{table}-{variant}.{kind}".removeprefix("/")

    joins = {
        f"join{number}{suffix}": Workload(file("x"), file(right), ((key, key),), how, output=f"out.{kind}")
        for number, (right, key, how) in JOIN_QUESTIONS.items()
    }
    queries = {f"group{number}": query for number, query in GROUP_QUESTIONS.items()}
    queries |= {"distinct": aggregation("id4", n="count_distinct(id6)")} if kind == "csv" else {}
    groups = {
        name + suffix: Workload(file("groups"), "", (), query=query, output=f"out.{kind}")
        for name, query in queries.items()
    }
    return {f"joins{suffix}": joins, f"groups{suffix}": groups}


SUITES: dict[str, dict[str, Workload]] = {
    "core": {
        "lookup": LOOKUP,
        "big-big": BIG_BIG,
        "composite": Workload(
            "lineitem.csv", "partsupp.csv", (("l_partkey", "ps_partkey"), ("l_suppkey", "ps_suppkey"))
        ),
        "narrow": NARROW,
        "project": Workload(
            "lineitem.csv", "part.csv", (("l_partkey", "p_partkey"),), select=("l_orderkey", "l_quantity", "p_name")
        ),
        "anti": Workload("lineitem.csv", "most-parts.csv", (("l_partkey", "p_partkey"),), "anti"),
    },
    "reading": {
        "quoted-crlf": replace(LOOKUP, left="lineitem-quoted.csv"),
        "gzip": replace(LOOKUP, left="lineitem.csv.gz", floor="decompress"),
        "key-rule": Workload("lineitem-named.csv", "suppliers-upper.csv", (("name", "s_name"),), ignore_case=True),
        "left": LEFT,
        "left-checked": replace(
            LEFT, options=("--validate", "m:1", "--unmatched-left", "{out}/lost.csv"), baseline="left"
        ),
        "flights-planes": PLANES,
        "flights-weather": WEATHER,
    },
    "formats": {
        "parquet": PARQUET,
        "parquet-shuffled": replace(PARQUET, options=SHUFFLE),
        "early-orders": replace(PARQUET, right="early-orders.parquet"),
        "json-lines": Workload("lineitem.jsonl", "supplier.jsonl", LOOKUP.on, output="out.jsonl"),
    },
    "parquet-shapes": {
        "three-columns": replace(PARTS, select=("l_orderkey", "l_quantity", "p_name")),
        "selective": replace(PARTS, right="few-parts.parquet"),
        "key-range": replace(PARTS, query=KEY_RANGE),
        "csv-to-parquet": replace(BIG_BIG, output="out.parquet"),
        "parquet-to-csv": replace(PARQUET, output="out.csv"),
    },
    "grouping": {
        "top-one": Workload("lineitem.csv", "", (), query=TOP_ONE),
        "totals": Workload("lineitem.csv", "", (), query=TOTALS),
        "sorted": Workload("lineitem.csv", "", (), query=SORTED),
        "as-of": Workload("lineitem.csv", "prices.csv", (), query=AS_OF),
        "star": Workload("lineitem.csv", "orders.csv", (), query=STAR),
    },
    "shapes": {
        "uuid-keys": Workload("uuid-left.csv", "uuid-right.csv", (("id", "id"),), "left"),
        "long-keys": Workload("long-left.csv", "long-right.csv", (("url", "url"),)),
        "chinese": Workload("chinese-left.csv", "chinese-right.csv", (("名称", "名称"),)),
        "200-columns": Workload("wide.csv", "supplier.csv", (("k", "s_suppkey"),)),
        "line-breaks": replace(LOOKUP, left="line-breaks.csv", floor=None),
        "many-to-many": Workload("many-left.csv", "many-right.csv", (("k", "k"),)),
        "small-left": Workload("supplier.csv", "lineitem.csv", (("s_suppkey", "l_suppkey"),)),
        "full-outer": replace(NARROW, how="full"),
        "10000-files": Workload("small-files", "customer.csv", (("o_custkey", "c_custkey"),)),
        "tsv-to-csv": replace(LOOKUP, left="lineitem.tsv", floor=None, peers=("duckdb", "polars")),
        "pipes": replace(LOOKUP, through="pipes", floor="pipe", peers=()),
    },
    "small": {
        "ten-rows": TINY,
        "ten-rows-cluster": replace(TINY, workers=2),
        "ten-rows-grpc": replace(TINY, workers=2, through="grpc"),
    },
    "memory": {
        "narrow-256MiB": replace(NARROW, memory_limit="256MiB", peers=("duckdb",)),
        "big-big-256MiB": replace(BIG_BIG, memory_limit="256MiB", peers=("duckdb",)),
        "narrow-128MiB": replace(NARROW, memory_limit="128MiB", peers=()),
        "parquet-128MiB": replace(PARQUET, memory_limit="128MiB", peers=()),
        "sorted-128MiB": Workload("lineitem.csv", "", (), query=SORTED, memory_limit="128MiB", peers=()),
        "even-keys": EVEN,
        "hot-key": replace(EVEN, left="skewed-left.csv", baseline="even-keys"),
        "few-matches": replace(BIG_BIG, right="few-orders.csv", options=SHUFFLE, peers=()),
    },
    "scale": {
        "scale-1": replace(BIG_BIG, memory_limit="512MiB", peers=(), floor="copy"),
        "scale-10": Workload(
            "sf10/lineitem.csv",
            "sf10/orders.csv",
            BIG_BIG.on,
            memory_limit="512MiB",
            peers=(),
            baseline="scale-1",
            floor="copy",
        ),
    },
    "cluster": {
        "lookup-local-parts": replace(LOOKUP, output="out/", peers=(), floor=None),
        "lookup-1-worker": replace(LOOKUP, workers=1, output="out/", peers=(), floor=None),
        "lookup-2-workers": replace(
            LOOKUP, workers=2, output="out/", peers=(), floor=None, baseline="lookup-local-parts"
        ),
        "lookup-grpc": replace(LOOKUP, workers=2, output="out/", peers=(), floor=None, through="grpc"),
        "lookup-shuffled": replace(LOOKUP, workers=2, options=SHUFFLE, output="out/", floor=None),
        "big-big-shuffled": replace(BIG_BIG, workers=2, options=SHUFFLE, output="out/"),
        "narrow-shuffled": replace(NARROW, workers=2, options=SHUFFLE, output="out/"),
        "parquet-cluster-shuffled": replace(PARQUET, workers=2, options=SHUFFLE, output="out.parquet/"),
        "flights-planes-cluster": replace(PLANES, workers=2, peers=()),
        "flights-weather-cluster": replace(WEATHER, workers=2, options=SHUFFLE, peers=()),
    },
}
for variant in VARIANTS:
    SUITES |= db_benchmark_suites("csv", variant) | db_benchmark_suites("parquet", variant)
for writer in "pyarrow", "polars":
    SUITES |= db_benchmark_suites("parquet", "plain", writer)
WORKLOADS = {name: workload for suite in SUITES.values() for name, workload in suite.items()}
