"""Tables that follow the rules of db-benchmark (github.com/duckdblabs/db-benchmark), at 10 million rows.

Each comes in three variants: `plain` in random order, `nulls` with 5% of the keys and values missing, and `sorted`.
"""

ROWS = 10_000_000
VARIANTS = ("plain", "nulls", "sorted")
# The number of distinct values of id1, id2 and id3 in the join tables.
JOIN_KEYS = (ROWS // 1_000_000, ROWS // 1_000, ROWS)
JOIN_TABLES = {"x": ROWS, "small": JOIN_KEYS[0], "medium": JOIN_KEYS[1], "big": ROWS}
# The number of distinct values of id1 to id6 in the table to group.
GROUP_KEYS = (100, 100, ROWS // 100, 100, 100, ROWS // 100)


def random_below(limit: int, salt: str) -> str:
    return f"(hash(i::VARCHAR || '{salt}') % {limit})::INT"


def random_float(salt: str) -> str:
    return f"{random_below(100_000_000, salt)} / 1e6"


def sometimes_null(value: str, deciding: str, variant: str) -> str:
    return f"CASE WHEN hash({deciding}) % 20 > 0 THEN {value} END" if variant == "nulls" else value


def join_table(name: str, variant: str) -> str:
    """Nine in ten of a side's keys are on the other side too. A table holds each key of its last id once."""
    rows, is_left = JOIN_TABLES[name], name == "x"
    ids, sources = [], []
    for number, count in enumerate((count for count in JOIN_KEYS if count <= rows), 1):
        place = "i" if count == rows else random_below(count, f"{name}{number}")
        if not is_left:
            place = f"{place} + CASE WHEN {place} >= {count * 9 // 10} THEN {count // 10} ELSE 0 END"
        keys = f"""SELECT row_number() OVER (ORDER BY hash(key, {number})) - 1 AS place, key::INT AS key
                   FROM range(1, {count * 11 // 10 + 1}) t(key)"""
        sources.append(f"JOIN ({keys}) k{number} ON k{number}.place = {place}")
        key = f"k{number}.key"
        ids.append(sometimes_null(key, key, variant if is_left else "plain"))
    columns = [f"{key} AS id{number}" for number, key in enumerate(ids, 1)]
    columns += [f"'id' || {key} AS id{number}" for number, key in enumerate(ids, 4)]
    value = f"{sometimes_null(random_float(name), 'i', variant)} AS v1" if is_left else f"{random_float(name)} AS v2"
    order = f"hash(i::VARCHAR || '{name} order')"
    if variant == "sorted":
        order = "id1, id2, id3" if is_left else f"id{len(ids)}"
    return f"SELECT {', '.join(columns)}, {value} FROM range({rows}) t(i) {' '.join(sources)} ORDER BY {order}"


def group_table(variant: str) -> str:
    columns = []
    for number, count in enumerate(GROUP_KEYS, 1):
        key = f"1 + {random_below(count, f'id{number}')}"
        spelled = f"printf('id%0{10 if number == 3 else 3}d', {key})" if number <= 3 else key
        columns.append(f"{sometimes_null(spelled, f'{key}, {number}', variant)} AS id{number}")
    values = (f"1 + {random_below(5, 'v1')}", f"1 + {random_below(15, 'v2')}", random_float("v3"))
    for number, value in enumerate(values, 1):
        columns.append(f"{sometimes_null(value, f'i, {number}', variant)} AS v{number}")
    order = "id1, id2, id3, id4, id5, id6" if variant == "sorted" else "i"
    return f"SELECT {', '.join(columns)} FROM range({ROWS}) t(i) ORDER BY {order}"


def queries() -> dict[str, str]:
    """The query that makes each table, by the table's name."""
    joins = {f"{name}-{variant}": join_table(name, variant) for name in JOIN_TABLES for variant in VARIANTS}
    return joins | {f"groups-{variant}": group_table(variant) for variant in VARIANTS}
