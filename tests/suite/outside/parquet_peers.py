"""Joins Parquet that pyarrow, DuckDB and Polars wrote, and has pyarrow and DuckDB read the result."""

import datetime as dt
import itertools
import subprocess
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

COLUMNS = {
    "small": ([Decimal("1.50"), None, Decimal("-0.01")], pa.decimal128(9, 2)),
    "large": ([Decimal("1234567890123456789012.345"), Decimal(0), None], pa.decimal128(30, 3)),
    "zoned": ([dt.datetime(2026, 3, 29, 1, 30, tzinfo=dt.UTC), None, None], pa.timestamp("us", "Europe/Paris")),
    "nanos": ([1, 1_700_000_000_123_456_789, None], pa.timestamp("ns")),
    "day": ([dt.date(1969, 12, 31), None, dt.date(2026, 1, 1)], pa.date32()),
    "list": ([[1, None], [], None], pa.list_(pa.int32())),
    "struct": ([{"a": 1, "b": ["x"]}, None, {}], pa.struct([("a", pa.int8()), ("b", pa.list_(pa.string()))])),
    "label": (["x", None, "x"], pa.dictionary(pa.int32(), pa.string())),
    "text": (["", None, "é\n"], pa.string()),
    "bytes": ([b"\xff\0", b"", None], pa.binary()),
    "flag": ([True, None, False], pa.bool_()),
    "real": ([0.1, float("inf"), None], pa.float64()),
    "huge": ([2**64 - 1, 0, None], pa.uint64()),
}
WRITERS = {
    "pyarrow": pq.write_table,
    "duckdb": lambda table, path: duckdb.from_arrow(table).write_parquet(path),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
}


def side(prefix, keys):
    return pa.table({"k": keys, **{prefix + name: pa.array(*column) for name, column in COLUMNS.items()}})


for (writer, write), how, strategy in itertools.product(WRITERS.items(), ("left", "full"), ("broadcast", "shuffle")):
    case = writer, how, strategy
    write(side("l_", [1, 2, 3]), "l.parquet")
    write(side("r_", [2, 3, 4]), "r.parquet")
    join = f"tenon join l.parquet r.parquet --on k --how {how} --strategy {strategy} -o out.parquet --overwrite -q"
    subprocess.run(join.split(), check=True)

    ours = duckdb.sql("FROM 'out.parquet' ORDER BY k")
    theirs = duckdb.sql(f"FROM 'l.parquet' {how} JOIN 'r.parquet' USING (k) ORDER BY k")
    assert (ours.columns, ours.types) == (theirs.columns, theirs.types), (case, ours.types, theirs.types)
    assert ours.to_arrow_table().equals(theirs.to_arrow_table()), case

    out = pq.read_table("out.parquet")
    for table in map(pq.read_table, ("l.parquet", "r.parquet")):
        table = table.slice(0, 2) if how == "left" and "r_day" in table.column_names else table
        rows = pa.concat_tables(out.slice(out["k"].to_pylist().index(key), 1) for key in table["k"].to_pylist())
        for name in table.column_names:
            got, given = rows[name], table[name]
            assert got.type == given.type, (case, name, got.type, given.type)
            assert got.equals(given) or got.to_pylist() == given.to_pylist(), (case, name)

# Enough rows for many pages, for dictionaries that overflow or are given up, and for statistics that can be wrong.
large = duckdb.sql("""
    SELECT i AS k, (i % 7 - 3)::INT AS few, CASE WHEN i > 70000 THEN -i // 3 END AS late, NULL::TEXT AS nothing,
        (hash(i) % 90000 / 100 - 400)::DECIMAL(9, 2) AS price, (i - 999)::DECIMAL(18, 3) AS wide,
        DATE '1969-01-01' + (i % 2000)::INT AS day, nullif(repeat('é', i % 11) || repeat(chr(0), i % 3), 'é') AS word,
        'a long and common beginning ' || hash(i // 2) % 50000 AS url, repeat('x', 300 * (i = 5)::INT) AS long
    FROM range(200000) t(i)""").to_arrow_table()
pq.write_table(large, "large.parquet", store_decimal_as_integer=True)
subprocess.run(["tenon", "group", "large.parquet", "--order-by", "k", "-o", "sorted.parquet", "-q"], check=True)
assert pq.read_table("sorted.parquet").equals(large)
assert pl.read_parquet("sorted.parquet").equals(pl.from_arrow(large))
assert duckdb.sql("FROM 'sorted.parquet'").to_arrow_table().equals(large)
file = pq.ParquetFile("sorted.parquet")
for group in range(file.num_row_groups):
    for index, column in enumerate(file.read_row_group(group).columns):
        stated, values = file.metadata.row_group(group).column(index).statistics, column.drop_null().to_pylist()
        assert stated.null_count == column.null_count
        if values and "x" * 300 not in values:
            assert (stated.min, stated.max) == (min(values), max(values)), (group, index)

# In text, a value inside a list, a struct or a map is spelled as it would be in a column of its own.
nested = {
    "list": pa.array([[float("nan"), 1.5, None]]),
    "struct": pa.array([{"b": b"hi\xff"}]),
    "map": pa.array([[(1, "a")]], pa.map_(pa.int32(), pa.string())),
}
pq.write_table(pa.table({"k": [1], **nested}), "nested.parquet")
line = subprocess.check_output(["tenon", "group", "nested.parquet", "--by", "k", "--output-format", "jsonl", "-q"])
assert line.strip() == rb'{"k":1,"list":["NaN",1.5,null],"struct":{"b":"hi\\xFF"},"map":{"1":"a"}}', line
