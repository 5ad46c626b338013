"""Times one tool on one workload."""

import contextlib
import functools
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from . import cluster, data
from .peers import modes
from .rows import OtherRows, Reference
from .workloads import WORKLOADS

TEMP = data.WORK / "temp"
CHUNK = 256 << 10
# A peer within this factor of the fastest is timed as often as Tenon.
CLOSE = 1.25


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
    def __init__(self, name: str, out: Path, runs: int, sync: bool, small: bool = False) -> None:
        self.name, self.out, self.runs, self.sync = name, out, runs, sync
        self.work = WORKLOADS[name].small() if small else WORKLOADS[name]
        self.inputs = [data.path(name) for name in self.work.inputs]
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

    def tenon_arguments(self) -> list[str]:
        work, prefix = self.work, "cluster:" if self.work.workers else ""
        inputs = [f"{prefix}{path}" for path in self.inputs]
        if work.query:
            arguments = [argument.format(*inputs) for argument in work.query.arguments.split()]
        else:
            arguments = [
                "join",
                *inputs,
                "--how",
                work.how,
                "--on",
                ",".join(f"{left}={right}" for left, right in work.on),
            ]
        arguments += [option.format(out=f"{prefix}{self.out}") for option in work.options]
        arguments += ["--select", ",".join(work.select)] if work.select else []
        arguments += ["--ignore-case"] if work.ignore_case else []
        arguments += ["--memory-limit", work.memory_limit] if work.memory_limit else []
        return [*arguments, "--temp-dir", str(TEMP), "-q", "-o", f"{prefix}{self.out}/{work.output}"]

    def tenon(self) -> Timing:
        work, report, output = self.work, TEMP / "report.json", self.out / self.work.output
        report.unlink(missing_ok=True)
        command = [str(cluster.TENON), "--report", str(report)]
        command[1:1] = self.tenon_arguments()
        if work.through == "pipes":
            piped = [{str(self.inputs[0]): "-", str(output): "-"}.get(argument, argument) for argument in command]
            command = self.between_pipes(shlex.join(piped))

        def once() -> Timing:
            # A new cluster each time, so that nothing is cached.
            with contextlib.ExitStack() as stack:
                servers = stack.enter_context(cluster.start(work.workers, Path("/"), TEMP)) if work.workers else None
                if servers and work.through == "grpc":
                    timing = Timing(servers.submit_over_grpc(self.tenon_arguments()))
                else:
                    timing, _ = run(command, servers.environment if servers else None)
                timing.peak_bytes += servers.peak_memory() if servers else 0
            return timing

        timing = self.median(once, self.runs)
        timing.report, timing.output_bytes = json.loads(report.read_text()) if report.exists() else {}, size(output)
        self.reference.check(output, work.query is not None, "Tenon")
        return timing

    def every_way_in(self) -> list[Timing]:
        """Tenon by its local command, by its command on two workers, and by gRPC."""
        timings = []
        for workers, through in (0, None), (2, None), (2, "grpc"):
            self.work = replace(self.work, workers=workers, through=through)
            timings.append(self.tenon())
        return timings

    def between_pipes(self, command: str) -> list[str]:
        source, target = shlex.quote(str(self.inputs[0])), shlex.quote(str(self.out / self.work.output))
        return ["/bin/sh", "-c", f"cat {source} | {command} | cat > {target}"]

    def peers(self, names: list[str]) -> dict[str, Timing | None]:
        """Each peer in its faster mode, or None if it fails or gives other rows. Those far behind run only once."""
        output = self.out / ("out.csv" if self.work.output == "out/" else self.work.output)

        def once(peer: str, mode: str) -> Timing:
            timing, printed = run([sys.executable, "-m", "tenon_bench.peers", self.name, peer, mode, str(output)])
            timing.seconds, timing.output_bytes = float(printed) + self.time_sync(output), size(output)
            return timing

        best: dict[str, tuple[Timing, str]] = {}
        for peer in names:
            # Guessing types costs Spark a pass of its own.
            for mode in modes(self.work)[: 1 if peer == "spark" else None]:
                try:
                    timing = self.median(functools.partial(once, peer, mode), 1)
                    if peer not in best or timing.seconds < best[peer][0].seconds:
                        self.reference.check(output, mode == "typed", peer)
                        best[peer] = timing, mode
                except (subprocess.CalledProcessError, OtherRows) as failure:
                    print(f"{self.name}, {peer}, {mode}: {failure}", file=sys.stderr)
        fastest = min((timing.seconds for timing, _ in best.values()), default=0)
        for peer, (timing, mode) in best.items():
            if timing.seconds < CLOSE * fastest and self.runs > 1:
                more = [self.median(functools.partial(once, peer, mode), 1).seconds for _ in range(self.runs - 1)]
                timing.seconds = statistics.median([timing.seconds, *more])
        return {peer: best[peer][0] if peer in best else None for peer in names}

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
            if self.work.floor == "pipe":
                return run(self.between_pipes(f"{{ cat >/dev/null; head -c {output_bytes} /dev/zero; }}"))[0]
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
