"""Times Tenon and its peers one after another, checks every tool's rows, and prints a table."""

import argparse
import functools
import shutil
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

from . import chart, tpch
from .cluster import PROJECT
from .costs import COSTS
from .data import WORK
from .measure import TEMP, Bench, Timing, size
from .peers import PEERS
from .workloads import SUITES, WORKLOADS

MEMORY_FOLDER = Path("/dev/shm")
TPCH = ("tpch-csv", "tpch-parquet")


def cell(timing: Timing | None) -> str:
    return f"{timing.seconds:.3g} s, {timing.peak_bytes >> 20} MiB" if timing else "failed"


def notes(bench: Bench, tenon: Timing, peers: dict[str, Timing | None], earlier: dict[str, Timing]) -> list[str]:
    work, report, found = bench.work, tenon.report, []
    if work.baseline in earlier:
        found.append(f"{tenon.seconds / earlier[work.baseline].seconds:.2f}x the time of {work.baseline}")
    if work.floor:
        floor = bench.floor(tenon.output_bytes).seconds
        found.append(f"{tenon.seconds / floor:.2f}x a bare {work.floor} ({floor:.3g} s)")
    if ".parquet" in work.output and (ran := [timing for timing in peers.values() if timing]):
        fastest = min(ran, key=lambda timing: timing.seconds)
        found.append(f"output {tenon.output_bytes / fastest.output_bytes:.0%} of the fastest peer's")
    if report.get("shuffle_bytes") and not work.query:
        found.append(f"shuffled {report['shuffle_bytes'] / sum(map(size, bench.inputs)):.0%} of the inputs' bytes")
    if len(tasks := report.get("reduce_task_bytes", [])) > 1:
        found.append(f"largest reduce task {max(tasks) / statistics.mean(tasks):.2f}x the mean")
    return found


def table_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def table_head(*names: str) -> None:
    table_row(*names)
    table_row(*len(names) * ["---"])


def against_peers(benches: Iterable[Bench], peers: list[str]) -> dict[str, dict[str, float]]:
    """Returns each tool's seconds on each workload."""
    timings: dict[str, Timing] = {}
    leads, seconds = [], {}
    table_head("workload", "tenon", *peers, "lead", "notes")
    for bench in benches:
        tenon = timings[bench.name] = bench.tenon()
        able = [peer for peer in peers if not bench.work.query or peer not in bench.work.query.not_for]
        others = bench.peers([peer for peer in able if bench.work.peers is None or peer in bench.work.peers])
        lead = min((timing.seconds / tenon.seconds for timing in others.values() if timing), default=None)
        leads += [lead] if lead else []
        seconds[bench.name] = {tool: timing.seconds for tool, timing in {"tenon": tenon, **others}.items() if timing}
        cells = [cell(tenon), *(cell(others[peer]) if peer in others else "" for peer in peers)]
        table_row(bench.name, *cells, f"{lead:.1f}x" if lead else "", "; ".join(notes(bench, tenon, others, timings)))
    if leads:
        print(f"\nLead over the fastest peer, geometric mean: {statistics.geometric_mean(leads):.1f}x")
    return seconds


def every_way_in(names: list[str], bench: Callable[..., Bench]) -> None:
    table_head("workload", "local", "cluster", "gRPC", "small: local", "cluster", "gRPC")
    for name in (name for name in names if not WORKLOADS[name].through):
        large, small = bench(name).every_way_in(), bench(name, small=True).every_way_in()
        table_row(name, *(f"{run.seconds:.2f} s" for run in large), *(f"{run.seconds * 1e3:.0f} ms" for run in small))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["core"], help=f"workloads, or: {', '.join([*SUITES, *TPCH, *COSTS])}"
    )
    parser.add_argument("--peers", default=",".join(PEERS[:4]), help=f"of {', '.join(PEERS)}; empty for none")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many counts")
    parser.add_argument("--disk", action="store_true", help="write to disk and count the sync, instead of to memory")
    parser.add_argument("--ways", action="store_true", help="time Tenon alone, by each way in, large and small")
    parser.add_argument("--chart", type=Path, help="also draw the times as SVG, at this path from the project's folder")
    options = parser.parse_args()
    names = [name for given in options.names for name in SUITES.get(given, [given])]
    if unknown := set(names) - {*WORKLOADS, *TPCH, *COSTS}:
        parser.error(f"no workload {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    on_disk = options.disk or not MEMORY_FOLDER.is_dir()
    out = (WORK if on_disk else MEMORY_FOLDER) / "tenon-bench-output"
    bench = functools.partial(Bench, out=out, runs=options.runs, sync=on_disk)

    peers = [peer for peer in options.peers.split(",") if peer]
    workloads = [name for name in names if name in WORKLOADS]
    try:
        if options.ways:
            every_way_in(workloads, bench)
        elif workloads:
            seconds = against_peers(map(bench, workloads), peers)
            if options.chart:
                (PROJECT / options.chart).write_text(chart.draw(seconds))
        for name in (name for name in names if name not in WORKLOADS):
            for folder in out, TEMP:
                folder.mkdir(parents=True, exist_ok=True)
            if name in TPCH:
                print(tpch.against_peers(name.removeprefix("tpch-"), out, options.runs, peers), flush=True)
            else:
                print(COSTS[name](out, options.runs), flush=True)
    finally:
        shutil.rmtree(out, ignore_errors=True)


main()
