"""Draws SQL queries over small tables of CSV and Parquet, and compares Tenon's rows with DuckDB's.

TENON_QUERY_SEEDS sets the number of draws, or a range such as 700:701. A failure names its seed and its command.
"""

import datetime as dt
import json
import math
import os
import random
import shlex
import subprocess
import sys
from collections import Counter
from decimal import Decimal

import duckdb

COLUMNS = {"k": "int", "j": "int", "d": "decimal", "s": "text", "t": "date"}
WORDS = ["ash", "Ash", "birch", "elm tree", "oak, old", "Ödön", "yew%"]
DAYS = ["2023-12-31", "2024-01-31", "2024-02-29", "2024-03-01", "2025-06-15"]
WAYS = [[], [], ["--strategy", "shuffle", "--partitions", "3"], ["--split-size", "60"], ["--strategy", "broadcast"]]
SEEDS_FOR_EACH_SET_OF_TABLES = 25


def make_tables(seed, database):
    """Returns the options that name them."""
    draw, options = random.Random(f"tables {seed}"), []
    values = {
        "k": lambda: draw.randrange(6),
        "j": lambda: draw.randrange(-3, 12),
        "d": lambda: Decimal(draw.randrange(-300, 900, 25)) / 100,
        "s": lambda: draw.choice(WORDS),
        "t": lambda: draw.choice(DAYS),
    }
    for name in "abce":
        database.execute(f"CREATE OR REPLACE TABLE {name} (k INT, j BIGINT, d DECIMAL(6, 2), s VARCHAR, t DATE)")
        nulls = draw.choice([0, 0.1, 0.1, 0.3])
        for _ in range(draw.choice([0, 1] if draw.random() < 0.08 else [8, 12, 20, 30])):
            row = [None if draw.random() < nulls else make() for make in values.values()]
            if any(value is not None for value in row):
                database.execute(f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?)", row)
        file = f"{name}.{draw.choice(['csv', 'parquet'])}"
        database.execute(f"COPY {name} TO '{file}'")
        options += ["--table", f"{name}={file}"]
    return options


class Writer:
    """Writes one query. A scope is a list of columns, each with its kind."""

    def __init__(self, seed):
        self.draw, self.aliases = random.Random(seed), 0

    def one_of(self, *makers):
        return self.draw.choice(makers)()

    def column(self, kind, scope):
        fitting = [name for name, own in scope if own == kind]
        return self.draw.choice(fitting) if fitting else self.constant(kind)

    def constant(self, kind):
        return {
            "int": f"({self.draw.randrange(-1, 7)})",
            "decimal": self.draw.choice(["0.25", "1.50", "(-1.00)", "4.75"]),
            "text": f"'{self.draw.choice(WORDS)}'",
            "date": f"date '{self.draw.choice(DAYS)}'",
        }[kind]

    def value(self, kind, scope, depth):
        if depth <= 0 or self.draw.random() < 0.45:
            return self.column(kind, scope)

        def of(own):
            return self.value(own, scope, depth - 1) if self.draw.random() < 0.8 else self.constant(own)

        pick = self.draw.choice
        any_kind = [
            lambda: (
                f"case when {self.condition(scope, depth - 1)} then {of(kind)} {pick(['', f'else {of(kind)}'])} end"
            ),
            lambda: f"{pick(['coalesce', 'nullif', 'greatest', 'least'])}({of(kind)}, {of(kind)})",
        ]
        own_kind = {
            "int": [
                lambda: f"({of('int')} {pick('+-*')} {of('int')})",
                lambda: f"({of('int')} {pick(['%', '//'])} nullif({of('int')}, 0))",
                lambda: f"{pick(['abs', 'sign', '-'])}({of('int')})::bigint",
                lambda: f"length({of('text')})",
                lambda: f"{pick(['year', 'month', 'day', 'quarter', 'week', 'dayofweek'])}({of('date')})",
                lambda: f"date_diff('{pick(['day', 'month', 'year'])}', {of('date')}, {of('date')})",
            ],
            "decimal": [
                lambda: f"({of('decimal')} {pick('+-')} {of(pick(['int', 'decimal']))})",
                lambda: f"({of('decimal')} * {of('int')})",
                lambda: f"({pick(['round', 'floor', 'ceil'])}({of('decimal')}) + 0.00)",
            ],
            "text": [
                lambda: f"({of('text')} || {of('text')})",
                lambda: f"{pick(['upper', 'lower', 'reverse'])}({of('text')})",
                lambda: f"substr({of('text')}, {self.draw.randrange(1, 5)}, {self.draw.randrange(4)})",
                lambda: f"{pick(['left', 'right'])}({of('text')}, {self.draw.randrange(-2, 4)})",
                lambda: f"replace({of('text')}, 'sh', 'x')",
            ],
            "date": [
                lambda: (
                    f"({of('date')} {pick('+-')} interval '{self.draw.randrange(14)}' {pick(['day', 'month'])})::date"
                ),
                lambda: f"date_trunc('{pick(['month', 'year', 'week'])}', {of('date')})::date",
            ],
        }
        return self.one_of(*any_kind, *own_kind[kind])

    def condition(self, scope, depth, subqueries=False):
        pick = self.draw.choice
        kind, maybe_not = pick(scope)[1], pick(["", "not "])
        sign = pick(["=", "=", "<>", "<", "<=", ">", ">="])

        def value():
            return self.value(kind, scope, depth)

        def part():
            return self.condition(scope, depth - 1, subqueries)

        makers = [
            lambda: f"{value()} {sign} {value()}",
            lambda: f"{value()} {sign} {self.constant(kind)}",
            lambda: f"{value()} is {maybe_not}null",
            lambda: f"{value()} {maybe_not}in ({self.constant(kind)}, {pick([self.constant(kind), 'null', value()])})",
            lambda: f"{value()} {maybe_not}between {self.constant(kind)} and {value()}",
            lambda: f"{value()} is {maybe_not}distinct from {value()}",
            lambda: f"{self.value('text', scope, depth)} {maybe_not}like '{pick(['%sh', 'e%', '_s_', '%r%e%', '%'])}'",
        ]
        if depth > 0:
            makers += 2 * [lambda: f"{part()} {pick(['and', 'or', 'or'])} {part()}"] + [lambda: f"not {part()}"]
        if subqueries:
            makers += 2 * [
                lambda: f"{maybe_not}exists ({self.subquery(scope, lambda inner: '1')})",
                lambda: f"{value()} {maybe_not}in ({self.subquery(scope, lambda inner: self.value(kind, inner, 1))})",
                lambda: f"{value()} {sign} {self.scalar(kind, scope)}",
            ]
        return f"({self.one_of(*makers)})"

    def aggregate(self, kind, scope):
        value = self.value(kind, scope, 1)
        calls = [f"min({value})", f"max({value})"]
        if kind in ("int", "decimal"):
            calls += [f"sum({value})", f"sum({value}) filter (where {self.condition(scope, 0)})"]
        if kind == "int":
            other = self.draw.choice(scope)[0]
            calls += ["count(*)", f"count({other})", f"count(distinct {other})"]
        return self.draw.choice(calls)

    def subquery(self, outer, selected):
        source, inner = self.table(0)
        kind = self.draw.choice(outer)[1]
        sign = self.draw.choice(["=", "=", "=", "<", "<>"])
        conditions = [f"{self.column(kind, inner)} {sign} {self.column(kind, outer)}"] * (self.draw.random() < 0.7)
        conditions += [self.condition(inner + outer * (self.draw.random() < 0.2), 0)] * (self.draw.random() < 0.4)
        return f"select {selected(inner)} from {source}" + (" where " + " and ".join(conditions) if conditions else "")

    def scalar(self, kind, outer):
        return f"({self.subquery(outer, lambda inner: self.aggregate(kind, inner))})"

    def table(self, depth):
        self.aliases += 1
        alias = f"t{self.aliases}"
        if depth <= 0 or self.draw.random() < 0.75:
            return f"{self.draw.choice('abce')} {alias}", [(f"{alias}.{name}", kind) for name, kind in COLUMNS.items()]
        kinds = ["int", *self.draw.choices(list(COLUMNS.values()), k=2)]
        return f"({self.query(kinds, depth - 1)}) {alias}", [(f"{alias}.c{n}", kind) for n, kind in enumerate(kinds)]

    def source(self, depth):
        text, scope = self.table(depth)
        for _ in range(self.draw.choice([0, 1, 1, 2, 3] if depth else [0, 0, 1])):
            table, columns = self.table(depth)
            how = self.draw.choice(["", "", "", "left", "left", "right", "full", "semi", "anti"])
            kind = self.draw.choice(["int", "int", "int", self.draw.choice(columns)[1]])
            sign = self.draw.choice(["="] * 8 + ["is not distinct from", "<"])
            on = f"({self.value(kind, scope, self.draw.choice([0, 0, 1]))} {sign} {self.column(kind, columns)})"
            on += f" and {self.condition(scope + columns, 1)}" * (self.draw.random() < 0.3)
            text += f" {how} join {table} on {on}"
            scope = scope + columns * (how not in ("semi", "anti"))
        return text, scope

    def select(self, kinds, depth):
        source, scope = self.source(depth)
        rest = f" where {self.condition(scope, 2, depth > 0)}" * (self.draw.random() < 0.45)
        if self.draw.random() < 0.4:
            is_key = [self.draw.random() < 0.4 for _ in kinds]
            values = [
                self.value(k, scope, 1) if key else self.aggregate(k, scope)
                for k, key in zip(kinds, is_key, strict=True)
            ]
            keys = [str(number) for number, key in enumerate(is_key, 1) if key]
            rest += f" group by {', '.join(keys)}" * bool(keys)
            rest += f" having {self.aggregate('int', scope)} > 1" * (self.draw.random() < 0.3)
        else:
            has_scalar = depth > 0 and self.draw.random() < 0.15
            values = [self.scalar(kind, scope) if has_scalar else self.value(kind, scope, 2) for kind in kinds]
        distinct = "distinct " * (self.draw.random() < 0.15)
        return f"select {distinct}{', '.join(f'{value} as c{n}' for n, value in enumerate(values))} from {source}{rest}"

    def order(self, kinds):
        directions = ["", " desc", " nulls first", " desc nulls first"]
        return ", ".join(f"c{n}{self.draw.choice(directions)}" for n in self.draw.sample(range(len(kinds)), len(kinds)))

    def query(self, kinds, depth):
        text, choice = self.select(kinds, depth), self.draw.random()
        if choice < 0.15:
            return f"{text} union {self.draw.choice(['all', 'all', ''])} {self.select(kinds, depth - 1)}"
        if choice < 0.25:
            return f"{text} order by {self.order(kinds)} limit {self.draw.randrange(9)} offset {self.draw.randrange(2)}"
        if choice < 0.35:
            names = ", ".join(f"c{n}" for n in range(len(kinds)))
            rank = f"row_number() over (partition by c0 order by {self.order(kinds)})"
            ranked = f"with w as ({text}) select {names}, {rank} as place from w"
            return f"select {names} from ({ranked}) where place {self.draw.choice(['<= 2', '= 1', '> 1'])}"
        return text

    def whole(self):
        """A query, and whether the order of its rows is defined."""
        kinds = self.draw.choices(list(COLUMNS.values()), k=self.draw.randint(1, 4))
        text, choice = self.query(kinds, 2), self.draw.random()
        if choice < 0.15:
            source, scope = self.source(1)
            x, y = self.value("decimal", scope, 1), self.value("int", scope, 1)
            calls = f"avg({x}), median({y}), stddev({x}), var_pop({y}), sum({x} / nullif({y}, 0))"
            return f"select {self.column('int', scope)} as c, {calls} from {source} group by 1", False
        return (f"select * from ({text}) order by {self.order(kinds)}", True) if choice < 0.4 else (text, False)


def comparable(value, kind):
    """JSON has text where Tenon has read text, so DuckDB's type says what it is."""
    if value is None or kind == "VARCHAR":
        return value
    return dt.date.fromisoformat(str(value)) if kind == "DATE" else float(value)


def are_alike(one, other):
    return (
        math.isclose(one, other, abs_tol=1e-9) if isinstance(one, float) and isinstance(other, float) else one == other
    )


def check(seed, database, tables, counts):
    """Returns what is wrong, if anything is."""
    writer = Writer(seed)
    query, is_ordered = writer.whole()
    command = ["tenon", "sql", query, *tables, *writer.draw.choice(WAYS), "--output-format", "jsonl", "-q"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if done.returncode != 0:
        counts["refused"] += 1
        return None if "more than 64 tables" in done.stderr else f"{shlex.join(command)}\n{done.stderr}"
    counts["with rows"] += bool(done.stdout)
    expected = database.sql(query)
    kinds = [str(kind) for kind in expected.types]
    results = [[json.loads(line).values() for line in done.stdout.splitlines()], expected.fetchall()]
    results = [[[comparable(*pair) for pair in zip(row, kinds, strict=True)] for row in rows] for rows in results]
    if not is_ordered:
        for rows in results:
            rows.sort(key=lambda row: str([round(own, 6) + 0 if isinstance(own, float) else own for own in row]))
    ours, theirs = ([value for row in rows for value in row] for rows in results)
    if len(ours) != len(theirs) or not all(map(are_alike, ours, theirs)):
        return f"{shlex.join(command)}\nTenon:  {results[0][:12]}\nDuckDB: {results[1][:12]}"


def main():
    seeds = range(*map(int, os.environ.get("TENON_QUERY_SEEDS", "400").split(":")))
    database, counts = duckdb.connect(config={"threads": 1}), Counter()
    for seed in seeds:
        if seed % SEEDS_FOR_EACH_SET_OF_TABLES == 0 or seed == seeds.start:
            tables = make_tables(seed // SEEDS_FOR_EACH_SET_OF_TABLES, database)
        if fault := check(seed, database, tables, counts):
            print(f"seed {seed}: {fault}\n", file=sys.stderr)
            counts["wrong"] += 1
    print(f"{len(seeds)} queries: {dict(counts)}", file=sys.stderr)
    # Two empty results agree too easily.
    sys.exit(counts["wrong"] > 0 or counts["with rows"] < len(seeds) // 2)


main()
