"""What is timed."""

from dataclasses import dataclass, replace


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


LOOKUP = Workload("lineitem.csv", "supplier.csv", (("l_suppkey", "s_suppkey"),), floor="write")
BIG_BIG = Workload("lineitem.csv", "orders.csv", (("l_orderkey", "o_orderkey"),))
NARROW = Workload("narrow-left.csv", "narrow-right.csv", (("id", "id"),), "left")
LEFT = replace(LOOKUP, right="most-suppliers.csv", how="left", peers=(), floor=None)
PLANES = Workload("flights.csv", "planes.csv", (("tailnum", "tailnum"),), "left", only_text=True)
WEATHER = Workload("flights.csv", "weather.csv", (("origin", "origin"), ("time_hour", "time_hour")), "full", only_text=True)
SHUFFLE = ("--strategy", "shuffle")
EVEN = replace(NARROW, workers=2, options=(*SHUFFLE, "--partitions", "16"), output="out/", peers=())

SUITES: dict[str, dict[str, Workload]] = {
    "core": {
        "lookup": LOOKUP,
        "big-big": BIG_BIG,
        "composite": Workload("lineitem.csv", "partsupp.csv", (("l_partkey", "ps_partkey"), ("l_suppkey", "ps_suppkey"))),
        "narrow": NARROW,
        "project": Workload("lineitem.csv", "part.csv", (("l_partkey", "p_partkey"),), select=("l_orderkey", "l_quantity", "p_name")),
        "anti": Workload("lineitem.csv", "most-parts.csv", (("l_partkey", "p_partkey"),), "anti"),
    },
    "reading": {
        "quoted-crlf": replace(LOOKUP, left="lineitem-quoted.csv"),
        "gzip": replace(LOOKUP, left="lineitem.csv.gz", floor="decompress"),
        "key-rule": Workload("lineitem-named.csv", "suppliers-upper.csv", (("name", "s_name"),), ignore_case=True),
        "left": LEFT,
        "left-checked": replace(LEFT, options=("--validate", "m:1", "--unmatched-left", "{out}/lost.csv"), baseline="left"),
        "flights-planes": PLANES,
        "flights-weather": WEATHER,
    },
    "memory": {
        "narrow-256MiB": replace(NARROW, memory_limit="256MiB", peers=("duckdb",)),
        "big-big-256MiB": replace(BIG_BIG, memory_limit="256MiB", peers=("duckdb",)),
        "narrow-128MiB": replace(NARROW, memory_limit="128MiB", peers=()),
        "even-keys": EVEN,
        "hot-key": replace(EVEN, left="skewed-left.csv", baseline="even-keys"),
        "few-matches": replace(BIG_BIG, right="few-orders.csv", options=SHUFFLE, peers=()),
    },
    "scale": {
        "scale-1": replace(BIG_BIG, memory_limit="512MiB", peers=(), floor="copy"),
        "scale-10": Workload("sf10/lineitem.csv", "sf10/orders.csv", BIG_BIG.on, memory_limit="512MiB", peers=(), baseline="scale-1", floor="copy"),
    },
    "cluster": {
        "lookup-local-parts": replace(LOOKUP, output="out/", peers=(), floor=None),
        "lookup-1-worker": replace(LOOKUP, workers=1, output="out/", peers=(), floor=None),
        "lookup-2-workers": replace(LOOKUP, workers=2, output="out/", peers=(), floor=None, baseline="lookup-local-parts"),
        "lookup-shuffled": replace(LOOKUP, workers=2, options=SHUFFLE, output="out/", floor=None),
        "big-big-shuffled": replace(BIG_BIG, workers=2, options=SHUFFLE, output="out/"),
        "narrow-shuffled": replace(NARROW, workers=2, options=SHUFFLE, output="out/"),
        "flights-planes-cluster": replace(PLANES, workers=2, peers=()),
        "flights-weather-cluster": replace(WEATHER, workers=2, options=SHUFFLE, peers=()),
    },
}
WORKLOADS = {name: workload for suite in SUITES.values() for name, workload in suite.items()}
