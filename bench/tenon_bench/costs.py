"""What a cluster costs besides the join itself: tasks, failures, distance and S3."""

import contextlib
import json
import os
import re
import secrets
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import cluster, data, tpch
from .delay import proxy
from .measure import TEMP, Bench

DELAY = 0.020
TASKS = 10_000


def tenon(environment: dict[str, str], *arguments: str) -> str:
    done = subprocess.run([cluster.TENON, *arguments], env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def seconds(action: Callable[[], object], runs: int = 1) -> float:
    def once() -> float:
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(runs))


def tiny_join(out: Path) -> list[str]:
    """A join whose every task reads one line."""
    (out / "left.csv").write_text("k,a\n" + "1,x\n" * TASKS)
    (out / "right.csv").write_text("k,b\n1,y\n")
    paths = [f"cluster:{out / name}" for name in ("left.csv", "right.csv", "out.csv")]
    return ["join", *paths[:2], "--on", "k", "--split-size", "4", "-q", "--overwrite", "-o", paths[2]]


def tiny_tasks(out: Path, runs: int) -> str:
    join = tiny_join(out)
    with cluster.start(2, Path("/"), TEMP) as servers:
        taken = seconds(lambda: tenon(servers.environment, *join), runs)
    assert (out / "out.csv").read_text() == "k,a,b\n" + "1,x,y\n" * TASKS
    return f"{TASKS / taken:.0f} tasks a second on two workers, with the journal"


def failures(out: Path, _runs: int) -> str:
    def until_retry(fault: signal.Signals) -> float:
        with cluster.start(1, Path("/"), TEMP) as servers:
            job = tenon(servers.environment, *tiny_join(out), "--detach").strip()
            time.sleep(0.2)
            servers.processes[1].send_signal(fault)
            started = time.perf_counter()
            while not json.loads(tenon(servers.environment, "jobs", "show", job, "--json"))["report"]["task_retries"]:
                assert time.perf_counter() - started < 60, "the task was never retried"
                time.sleep(0.01)
            servers.processes[1].kill()
            return time.perf_counter() - started

    killed, frozen = until_retry(signal.SIGKILL), until_retry(signal.SIGSTOP)
    return f"a killed worker's task is queued again after {killed:.2f} s, and a frozen one's after {frozen:.1f} s"


def delay(out: Path, runs: int) -> str:
    bench = Bench("big-big-shuffled", out, runs, sync=False)

    def through(delay: float) -> float:
        addresses = [cluster.free_address() for _ in range(2)]
        with contextlib.ExitStack() as stack:
            options = [["--listen", own, "--advertise", stack.enter_context(proxy(own, delay))] for own in addresses]
            servers = stack.enter_context(cluster.start(2, Path("/"), TEMP, options))
            taken = seconds(lambda: tenon(servers.environment, *bench.tenon_arguments(), "--overwrite"), runs)
        bench.reference.check(out / "out", False, "Tenon")
        return taken

    near, far = through(0), through(DELAY)
    return f"big-big shuffled: {far:.2f} s with 20 ms between workers, {far / near:.2f}x the {near:.2f} s with none"


def s3(out: Path, runs: int) -> str:
    """Needs SeaweedFS's `weed` on the PATH."""
    from pyarrow import fs

    bench, address, secret = Bench("lookup", out, runs, sync=False), cluster.free_address(), secrets.token_hex(16)
    keys = {"AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL": f"http://{address}"}
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory(dir=data.WORK) as folder, contextlib.ExitStack() as stack:
        command = [str(cluster.PROJECT / "bench/s3-server"), folder, re.sub(".*:", "", address), "bench", secret]
        server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL))
        stack.callback(server.kill)
        store = fs.S3FileSystem(
            access_key="bench",
            secret_key=secret,
            region="us-east-1",
            endpoint_override=f"http://{address}",
            allow_bucket_creation=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=12),
        )
        store.create_dir("bench")
        inputs = [f"bench/{path.name}" for path in bench.inputs]
        for path, key in zip(bench.inputs, inputs, strict=True):
            fs.copy_files(str(path), key, destination_filesystem=store)
        join = ["join", *(f"s3://{key}" for key in inputs), "--on", "l_suppkey=s_suppkey", "-q", "--overwrite"]
        joined = seconds(lambda: tenon({**os.environ, **keys}, *join, "-o", "s3://bench/out.csv"), runs)
        fs.copy_files("bench/out.csv", str(out / "out.csv"), source_filesystem=store)
        bench.reference.check(out / "out.csv", False, "Tenon")

        def transfer() -> None:
            for key in inputs:
                with store.open_input_file(key) as file, ThreadPoolExecutor(4) as pool:
                    ranges = range(0, file.size(), 16 << 20)
                    sum(pool.map(lambda at, file=file: len(file.read_at(16 << 20, at)), ranges))
            fs.copy_files(str(out / "out.csv"), "bench/copy.csv", destination_filesystem=store)

        bare = seconds(transfer, runs)
    return f"lookup from and to S3: {joined:.1f} s, {joined / bare:.2f}x just downloading and uploading ({bare:.1f} s)"


COSTS = {"tiny-tasks": tiny_tasks, "failures": failures, "delay": delay, "s3": s3}
COSTS |= {"tpch-cluster": tpch.on_cluster, "tpch-256MiB": tpch.in_little_memory}
