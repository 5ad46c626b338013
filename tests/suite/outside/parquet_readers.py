"""Checks that what pandas, Polars, DuckDB and Spark record about a column is still true in Tenon's output."""

import datetime as dt
import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

Path("k.csv").write_text("k\n1\n2\n")
# Its chunks are copied, its values are shuffled, and it is the side that is held in memory.
WAYS = ["{} k.csv", "{} k.csv --strategy shuffle", "k.csv {}"]


def join(arguments):
    subprocess.run(f"tenon join {arguments} --on k -o out.parquet --overwrite -q".split(), check=True)
    return "out.parquet"


duckdb.sql("""COPY (SELECT '1' k, [uuid()] u, {'j': '[1]'::JSON} s, INTERVAL '14 months 3 days 0.5 seconds' i,
    MAP {uuid(): [INTERVAL 1 MONTH]} m, {'a': 1}::VARIANT v, TIMETZ '10:00:00+00' t) TO 'logical.parquet'""")
for way in WAYS:
    ours, theirs = (duckdb.sql(f"FROM '{name}'") for name in (join(way.format("logical.parquet")), "logical.parquet"))
    assert ours.types == theirs.types, (way, ours.types, theirs.types)
    assert ours.select("COLUMNS(*)::TEXT").fetchall() == theirs.select("COLUMNS(*)::TEXT").fetchall(), way
as_text = "tenon join k.csv logical.parquet --on k --select i,u -q"
text = subprocess.check_output(as_text.split(), text=True)
[(member,)] = duckdb.sql("SELECT u[1]::TEXT FROM 'logical.parquet'").fetchall()
assert text == f'i,u\nP14M3DT0.500S,"[""{member}""]"\n', text

Path("pandas").mkdir()
for k, number, dtype in [(1, 2**60 + 1, "Int64"), (2, 1, "Int32")]:
    columns = {"c": pd.Categorical([f"{k}-{i}" for i in range(100)]), "n": pd.array([number, None] * 50, dtype)}
    pd.DataFrame({"k": k, **columns}).to_parquet(f"pandas/{k}.parquet")
for way in WAYS:
    frame = pd.read_parquet(join(way.format("pandas") + " --select c,n:renamed"))
    assert (frame["c"].dtype.name, frame["c"].nunique()) == ("category", 200), way
    assert (frame["renamed"].dtype.name, frame["renamed"].max()) == ("Int64", 2**60 + 1), way

Path("periods").mkdir()
for unit in "MD":
    pd.DataFrame({"k": [1], "p": [pd.Period("2020-01", unit)]}).to_parquet(f"periods/{unit}.parquet")
mixed_periods = "tenon join periods k.csv --on k"
refused = subprocess.run(mixed_periods.split(), capture_output=True, text=True, check=False)
assert refused.returncode == 3 and "no type holds both" in refused.stderr, refused

Path("enums").mkdir()
for k in ("1", "2"):
    frame = pl.DataFrame({"k": [k], "e": [k]}, schema={"k": pl.Enum([k]), "e": pl.Enum([k])})
    frame.write_parquet(f"enums/{k}.parquet")
assert pl.read_parquet(join("enums/1.parquet k.csv")).schema["e"] == pl.Enum(["1"])
assert pl.read_parquet(join("enums k.csv")).rows() == [("1", "1"), ("2", "2")]
assert pl.read_parquet(join("enums/1.parquet k.csv --how full --fill none")).rows() == [("1", "1"), ("2", "none")]
assert pl.read_parquet(join("enums/1.parquet k.csv --how full")).rows() == [("1", "1"), ("2", None)]

geometry = {"encoding": "WKB", "geometry_types": ["Point"], "crs": None}
geo = {"version": "1.1.0", "primary_column": "g", "columns": {"g": {**geometry, "bbox": [0, 0, 0, 0]}}}
point = b"\x01\x01\0\0\0" + bytes(16)
pq.write_table(pa.table({"k": [1], "g": [point]}).replace_schema_metadata({"geo": json.dumps(geo)}), "geo.parquet")
for way in WAYS:
    kept = json.loads(pq.read_schema(join(way.format("geo.parquet") + " --select g:place")).metadata[b"geo"])
    assert (kept["primary_column"], kept["columns"]) == ("place", {"place": geometry}), (way, kept)

pq.write_table(pa.table({"k": [1, 2], "x": [1.5, float("nan")], "y": pa.array([2.5, -1], pa.float32())}), "f.parquet")
older_polars = "import polars as pl; print(pl.__version__[:4], pl.read_parquet('out.parquet').sort('k').rows())"
for way in WAYS[:2]:
    statistics = pq.ParquetFile(join(way.format("f.parquet"))).metadata.row_group(0).column(2).statistics
    assert (statistics.min, statistics.max) == (-1, 2.5), way
    printed = subprocess.check_output([Path(sys.prefix, "../older/bin/python"), "-c", older_polars], text=True)
    assert printed == "1.41 [(1, 1.5, 2.5), (2, nan, -1.0)]\n", printed

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
settings = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false"}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
ROW = "'1' k, 0.5D x, DATE '1000-01-01' d, TIMESTAMP '9999-12-31 10:00:00' t, array(TIMESTAMP '1500-06-01 12:00:00') a"
for calendar in ("CORRECTED", "LEGACY"):
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    for kind in ("datetime", "int96"):
        spark.conf.set(f"spark.sql.parquet.{kind}RebaseModeInWrite", calendar)
    spark.sql(f"SELECT {ROW}").write.parquet(calendar)
    # A time that has lost its UTC flag reads differently in another zone.
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    for way in WAYS:
        ours, theirs = spark.read.parquet(join(way.format(calendar))), spark.read.parquet(calendar)
        assert ours.dtypes == theirs.dtypes, (calendar, way, ours.dtypes)
        assert ours.toJSON().collect() == theirs.toJSON().collect(), (calendar, way, ours.toJSON().collect())
        assert pq.read_table("out.parquet")["d"].to_pylist() == [dt.date(1000, 1, 1)]

Path("days.csv").write_text("n,k\n1,a/b\n2,x=1%\n3,\n4,é ö\n5,12:30\n6,a/b\n")
subprocess.run(
    ["tenon", "select", "days.csv", "--types", "n=int32", "--partition-by", "k", "-o", "days.parquet/", "-q"],
    check=True,
)
partitioned = list(enumerate(["a/b", "x=1%", None, "é ö", "12:30", "a/b"], 1))
by_arrow = pyarrow.dataset.dataset("days.parquet", partitioning="hive").to_table().to_pylist()
assert sorted((row["n"], row["k"]) for row in by_arrow) == partitioned
assert duckdb.sql("SELECT n, k FROM 'days.parquet/*/*.parquet' ORDER BY n").fetchall() == partitioned
assert sorted(map(tuple, spark.read.parquet("days.parquet").collect())) == partitioned
