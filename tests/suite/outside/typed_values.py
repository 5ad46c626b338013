"""Draws typed columns, uses them as keys, filters, sort columns and aggregates, and compares Tenon with DuckDB.

TENON_TYPE_SEEDS sets the number of draws. A failure names its seed and its command.
"""

import datetime as dt
import math
import os
import random
import subprocess
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

UNITS = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 1}
DAY = 86_400 * 10**6
NOON = 19_783 * DAY + DAY // 2
EPOCH = dt.datetime(1970, 1, 1)

# Each family is its types, and values that they share as far as they can hold them. Times count microseconds.
FAMILIES = {
    "exact": (
        [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint32(), pa.uint64()]
        + [pa.decimal128(5, 2), pa.decimal128(9, 0), pa.decimal128(18, 4), pa.decimal128(30, 10)],
        [Decimal(value) for value in (0, 1, -1, 2, 9, 10, 17, 127, -128, 255, 256, 99999)]
        + [Decimal(value) for value in ("0.5", "-0.5", "2.25", "17.0001", "1e-10")]
        + [Decimal(value) for value in (-(2**31), 2**32 - 1, 2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1)],
    ),
    "float": (
        [pa.float32(), pa.float64()],
        [0.0, -0.0, 1.0, -1.0, 0.5, 0.1, -2.25, 9.0, 10.0, 1e10, 1e-30, 3e38, math.nan, -math.nan, math.inf, -math.inf],
    ),
    "instant": (
        [pa.date32()] + [pa.timestamp(unit, zone) for unit in UNITS for zone in (None, "UTC", "Asia/Tokyo")],
        [0, DAY, -DAY, -1, -(10**6), NOON - DAY // 2, NOON + DAY // 2, NOON, NOON + 1, NOON + 1000, NOON + 500_000]
        + [NOON + 10**6, -80_000 * DAY, 80_000 * DAY],
    ),
    "duration": (
        [pa.duration(unit) for unit in UNITS],
        [0, 1, -1, 90, 90_000, 90 * 10**6, -90 * 10**6, 10**6, 1_500_000, 3600 * 10**6, DAY],
    ),
}


def stored(value, kind):
    """The value as an array of this type takes it, or None if that cannot hold it exactly."""
    if pa.types.is_floating(kind):
        return value
    if pa.types.is_date(kind):
        return value // DAY if value % DAY == 0 else None
    if pa.types.is_temporal(kind):
        step = UNITS[kind.unit]
        return None if value % step else value // step * (1000 if kind.unit == "ns" else 1)
    try:
        scalar = pa.scalar(int(value) if pa.types.is_integer(kind) else value, kind)
    except (pa.ArrowInvalid, OverflowError):
        return None
    return scalar.as_py() if scalar.as_py() == value else None


def draw_column(rng, family, rows):
    kinds, values = FAMILIES[family]
    kind = rng.choice(kinds)
    held = [own for value in values if (own := stored(value, kind)) is not None]
    pool = rng.sample(held, rng.randint(2, len(held))) + [None] * rng.randint(0, 2)
    return pa.array([rng.choice(pool) for _ in range(rows)], kind)


def draw_table(rng, name, families):
    rows = rng.randint(1, 90)
    table = pa.table(
        {"id": range(rows)} | {column: draw_column(rng, family, rows) for column, family in families.items()}
    )
    pq.write_table(table, f"{name}.parquet", row_group_size=rng.choice([7, 30, 100]))
    load(name, table)
    return pq.read_schema(f"{name}.parquet")


def load(name, table):
    db.register("source", table)
    db.execute(f"CREATE OR REPLACE TABLE {name} AS FROM source")


def value_of(column, family):
    """DuckDB compares a 32-bit float with a 64-bit one, and times of two kinds, only after a cast."""
    return {"float": f"{column}::DOUBLE", "instant": f"{column}::TIMESTAMP"}.get(family, column)


def literals(value, family):
    """For Tenon and for DuckDB."""
    if family == "instant":
        text = (EPOCH + dt.timedelta(microseconds=value)).isoformat(" ")
        return text, f"TIMESTAMP '{text}'"
    if family == "duration":
        return f"{abs(value)}us", f"to_microseconds({abs(value)})"
    return (repr(value), f"'{value!r}'") if family == "float" else (f"{value:f}", f"{value:f}")


def tenon(rng, *arguments):
    tuning = rng.choice([[], ["--split-size", "300", "--partitions", "3"], ["--threads", "1", "--partitions", "7"]])
    command = ["tenon", *arguments, *tuning, "-o", "out.parquet", "--overwrite", "--quiet"]
    global last_command
    last_command = command
    subprocess.run(command, check=True)
    table = pq.read_table("out.parquet")
    load("result", table)
    return table


def same_rows(ours, theirs):
    for one, other in (ours, theirs), (theirs, ours):
        differing = db.sql(f"({one}) EXCEPT ALL ({other})").to_arrow_table()
        assert differing.num_rows == 0, f"only in {one}: {differing}"


def check_join(rng, family):
    how = rng.choice(["inner", "left", "right", "full", "semi", "anti"])
    nulls_equal = rng.random() < 0.3
    condition = f"{value_of('a.k', family)} {'IS NOT DISTINCT FROM' if nulls_equal else '='} {value_of('b.k', family)}"
    has_pairs = how not in ("semi", "anti")
    options = ["--select", "left.id:x,right.id:y,k" if has_pairs else "left.id:x,k"] + ["--nulls-equal"] * nulls_equal
    strategy = rng.choice(["broadcast", "shuffle"])
    tenon(rng, "join", "a.parquet", "b.parquet", "--on", "k", "--how", how, "--strategy", strategy, *options)
    key = f"coalesce({value_of('a.k', family)}, {value_of('b.k', family)})"
    expected = f"a.id, b.id, {key}" if has_pairs else f"a.id, {value_of('a.k', family)}"
    same_rows(
        f"SELECT {'x, y' if has_pairs else 'x'}, {value_of('k', family)} FROM result",
        f"SELECT {expected} FROM a {how} JOIN b ON {condition}",
    )


def check_as_of(rng, family):
    direction, sign, tie = rng.choice([("backward", ">=", "DESC"), ("forward", "<=", "ASC")])
    options = ["--asof", "k", "--direction", direction, "--how", "left", "--select", "left.id:x,right.id:y"]
    tenon(rng, "join", "a.parquet", "b.parquet", *options, "--strategy", rng.choice(["broadcast", "shuffle"]))
    left, right = value_of("a.k", family), value_of("b.k", family)
    nearest = f"SELECT b.id FROM b WHERE {left} {sign} {right} ORDER BY {right} {tie}, b.id {tie} LIMIT 1"
    same_rows("FROM result", f"SELECT a.id, ({nearest}) FROM a")


def check_filters(rng, family):
    sign = rng.choice(["=", "!=", "<", "<=", ">", ">="])
    ours, theirs = literals(rng.choice(FAMILIES[family][1]), family)
    # A literal is rounded to the width of its column, in both.
    column = "k" if family == "float" else value_of("k", family)
    for condition, sql in [
        (f"k{sign}{ours}", f"{column} {sign} {theirs}"),
        (f"k{sign}same", f"{value_of('k', family)} {sign} {value_of('same', family)}"),
    ]:
        tenon(rng, "group", "a.parquet", "--where", condition, "--order-by", "id")
        same_rows("SELECT id FROM result", f"SELECT id FROM a WHERE {sql}")


def check_order(rng):
    first, second = rng.choice(["asc", "desc"]), rng.choice(["asc", "desc"])
    ids = tenon(rng, "group", "a.parquet", "--order-by", f"k:{first},v:{second}")["id"].to_pylist()
    assert ids == [id for (id,) in db.sql(f"SELECT id FROM a ORDER BY k {first}, v {second}, id").fetchall()]
    tenon(rng, "group", "a.parquet", "--by", "k", "--sort-by", f"v:{second}", "--head", "2")
    same_rows(
        "SELECT id FROM result",
        f"SELECT id FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v {second}, id) <= 2",
    )


def check_aggregates(rng, family):
    schema = tenon(rng, "group", "a.parquet", "--order-by", "id").schema
    calls = {
        "count()": "count(*)",
        "count(v)": "count(v)",
        "min(v)": "min(v)",
        "max(v)": "max(v)",
        "first(v)": "first(v ORDER BY id) FILTER (v IS NOT NULL)",
        "last(v)": "last(v ORDER BY id) FILTER (v IS NOT NULL)",
    }
    if rng.random() < 0.5:
        calls["count_distinct(v)"] = "count(DISTINCT v)"
    if family == "exact":
        calls["sum(v)"] = "sum(v)"
    result = tenon(rng, "group", "a.parquet", "--by", "k", "--agg", ",".join(calls))
    same_rows("FROM result", f"SELECT k, {', '.join(calls.values())} FROM a GROUP BY k")
    assert result.schema.field("k").type == schema.field("k").type
    assert {result.schema.field(f"{name}_v").type for name in ("min", "max", "first", "last")} == {
        schema.field("v").type
    }

    if family in ("exact", "float"):
        result = tenon(
            rng, "group", "a.parquet", "--by", "k", "--agg", "sum(v),mean(v),min(id)", "--order-by", "min_id"
        )
        expected = db.sql("SELECT sum(v), avg(v), max(abs(v::DOUBLE)) FROM a GROUP BY k ORDER BY min(id)").fetchall()
        for row, (*numbers, largest) in zip(result.to_pylist(), expected, strict=True):
            for ours, theirs in zip((row["sum_v"], row["mean_v"]), numbers, strict=True):
                is_special = theirs is None or not math.isfinite(theirs)
                close = (
                    str(ours) == str(theirs)
                    if is_special
                    else math.isclose(ours, theirs, abs_tol=1e-12 * (1 + largest))
                )
                assert close, (ours, theirs)
        assert pa.types.is_floating(result.schema.field("sum_v").type) == (family == "float")


db = duckdb.connect()
db.execute("SET TimeZone = 'UTC'")
last_command = None
for seed in range(int(os.environ.get("TENON_TYPE_SEEDS", "100"))):
    rng = random.Random(seed)
    key_family, value_family = list(FAMILIES)[seed % len(FAMILIES)], rng.choice(list(FAMILIES))
    schema = draw_table(rng, "a", {"k": key_family, "same": key_family, "v": value_family})
    draw_table(rng, "b", {"k": key_family})
    try:
        check_join(rng, key_family)
        check_as_of(rng, key_family)
        check_filters(rng, key_family)
        check_order(rng)
        check_aggregates(rng, value_family)
    except Exception as error:
        error.add_note(
            f"seed {seed}: {last_command}\n{schema}\nright key: {pq.read_schema('b.parquet').field('k').type}"
        )
        raise
