"""Draws a panel of bars for each workload."""

NAMES = {
    "tenon": "Tenon",
    "duckdb": "DuckDB",
    "polars": "Polars",
    "clickhouse": "ClickHouse",
    "datafusion": "DataFusion",
}
COLUMNS, PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR, ROW = 3, 290, 80, 150, 19


def draw(workloads: dict[str, dict[str, float]]) -> str:
    panel_height = ROW * (max(map(len, workloads.values())) + 2)
    shapes = []
    for index, (workload, seconds) in enumerate(workloads.items()):
        left, top = index % COLUMNS * PANEL_WIDTH + LABEL_WIDTH, index // COLUMNS * panel_height + ROW
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{workload}</text>')
        for row, (tool, taken) in enumerate(seconds.items(), 1):
            y, length = top + row * ROW, round(LONGEST_BAR * taken / max(seconds.values()))
            colour = "#2f6fde" if tool == "tenon" else "#b4bac2"
            shapes += [
                f'<text x="{left - 6}" y="{y}" text-anchor="end">{NAMES.get(tool, tool)}</text>',
                f'<rect x="{left}" y="{y - 11}" width="{length}" height="13" fill="{colour}"/>',
                f'<text x="{left + length + 5}" y="{y}">{taken:.2f} s</text>',
            ]
    size = f'width="{COLUMNS * PANEL_WIDTH}" height="{-(-len(workloads) // COLUMNS) * panel_height}"'
    style = 'font-family="sans-serif" font-size="12" style="background:#fff"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *shapes, "</svg>\n"])
