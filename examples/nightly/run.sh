#!/bin/sh
# Joins the sales with three dimensions, and writes typed Parquet with a folder for each day.
# usage, in examples/: nightly/run.sh OUTPUT_FOLDER
exec tenon join nightly/sales/ products.csv --on product=id --as p \
  --types 'sale=int64,qty=int32,discount=decimal(3,2),price=decimal(9,2)' --require-match left \
  --and customers.csv --on customer=id --as c \
  --and nightly/stores.csv --on store=id --as s \
  --where "c.country in ('DE', 'FR') or qty >= 10" \
  --select 'sale, p.name as product, c.name as customer, s.city, qty, day' \
  --select 'qty * price as gross, round(qty * price * (1 - discount), 2) as net' \
  --output-format parquet --partition-by day --overwrite -o "$1"
