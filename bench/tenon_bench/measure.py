"""Times one tool on one workload."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import cluster, data
from .peers import MODES
from .rows import Reference
from .workloads import WORKLOADS

TEMP = data.WORK / "temp"
CHUNK = 256 << 10


@dataclass
class Timing:
    seconds: float
    peak_bytes: int = 0
    report: dict[str, Any] = field(default_factory=dict)
    output_bytes: int = 0


def run(command: list[str], environment: dict[str, str] | None = None) -> tuple[Timing, str]:
    """Runs a process and returns its time, its peak memory and what it printed."""
    # A child starts with its parent's peak as its own, so a small process stands between them.
    launcher = [sys.executable, "-S", "-I", str(Path(__file__).with_name("launcher.py"))]
    done = subprocess.run([*launcher, *command], env=environment, stdout=subprocess.PIPE, text=True, check=True)
    *printed, seconds, peak_bytes = done.stdout.splitlines()
    return Timing(float(seconds), int(peak_bytes)), "\n".join(printed)


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in path.iterdir()) if path.is_dir() else path.stat().st_size


class Bench:
    def __init__(self, name: str, out: Path, runs: int, sync: bool) -> None:
        self.name, self.work, self.out, self.runs, self.sync = name, WORKLOADS[name], out, runs, sync
        self.inputs = [data.path(self.work.left), data.path(self.work.right)]
        self.reference = Reference(self.work)
        TEMP.mkdir(parents=True, exist_ok=True)

    def median(self, once: Callable[[], Timing], runs: int) -> Timing:
        timings = []
        for _ in range(runs):
            shutil.rmtree(self.out, ignore_errors=True)
            self.out.mkdir(parents=True)
            os.sync()
            timings.append(once())
        timings[-1].seconds = statistics.median(timing.seconds for timing in timings)
        timings[-1].peak_bytes = max(timing.peak_bytes for timing in timings)
        return timings[-1]

    def tenon(self) -> Timing:
        work, report = self.work, TEMP / "report.json"
        prefix = "cluster:" if work.workers else ""
        command = [str(cluster.TENON), "join", *(f"{prefix}{path}" for path in self.inputs), "--how", work.how, "-q"]
        command += ["--on", ",".join(f"{left}={right}" for left, right in work.on), "--report", str(report)]
        command += ["-o", f"{prefix}{self.out}/{work.output}", "--temp-dir", str(TEMP)]
        command += [option.format(out=self.out) for option in work.options]
        command += ["--select", ",".join(work.select)] if work.select else []
        command += ["--ignore-case"] if work.ignore_case else []
        command += ["--memory-limit", work.memory_limit] if work.memory_limit else []

        def once() -> Timing:
            # A new cluster each time, so that nothing is cached.
            with contextlib.ExitStack() as stack:
                servers = stack.enter_context(cluster.start(work.workers, Path("/"), TEMP)) if work.workers else None
                timing, _ = run(command, servers.environment if servers else None)
                timing.peak_bytes += servers.peak_memory() if servers else 0
            return timing

        timing = self.median(once, self.runs)
        timing.report, timing.output_bytes = json.loads(report.read_text()), size(self.out / work.output)
        self.reference.check(self.out / work.output, False, "Tenon")
        return timing

    def peer(self, peer: str) -> Timing | None:
        """The peer in its faster mode, or None if it fails in all."""
        output = self.out / ("out.csv" if self.work.output.endswith("/") else self.work.output)

        def once(mode: str) -> Timing:
            timing, printed = run([sys.executable, "-m", "tenon_bench.peers", self.name, peer, mode, str(output)])
            timing.seconds = float(printed) + self.time_sync(output)
            timing.output_bytes = size(output)
            return timing

        trials = {}
        for mode in MODES[peer][:1] if self.work.only_text else MODES[peer]:
            with contextlib.suppress(subprocess.CalledProcessError):
                trials[mode] = self.median(lambda mode=mode: once(mode), 1).seconds  # type: ignore[misc]
        if not trials:
            return None
        best = min(trials, key=trials.__getitem__)
        timing = self.median(lambda: once(best), self.runs)
        self.reference.check(output, best == "typed", peer)
        return timing

    def time_sync(self, output: Path) -> float:
        """Tenon always syncs its output, so on a disk the others must too."""
        started = time.perf_counter()
        if self.sync:
            with output.open("rb") as file:
                os.fsync(file.fileno())
        return time.perf_counter() - started

    def floor(self, output_bytes: int) -> Timing:
        def once() -> Timing:
            started, chunk = time.perf_counter(), bytearray(CHUNK)
            if self.work.floor == "decompress":
                from zlib_ng import gzip_ng

                with gzip_ng.open(self.inputs[0]) as packed:
                    while packed.readinto(chunk):
                        pass
                return Timing(time.perf_counter() - started)
            for path in self.inputs if self.work.floor == "copy" else []:
                with path.open("rb", buffering=0) as source:
                    while source.readinto(chunk):
                        pass
            with (self.out / "floor").open("wb", buffering=0) as target:
                for _ in range(output_bytes // CHUNK):
                    target.write(chunk)
            self.time_sync(self.out / "floor")
            return Timing(time.perf_counter() - started)

        return self.median(once, self.runs)
