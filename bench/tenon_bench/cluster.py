"""A coordinator and one-thread workers on loopback."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
TENON = Path(os.environ.get("TENON_BINARY", PROJECT / "target/release/tenon"))


@dataclass
class Cluster:
    environment: dict[str, str]
    processes: list[subprocess.Popen[bytes]]

    def submit_over_grpc(self, arguments: list[str]) -> float:
        """Submits a command's request from Python, and returns the seconds until the job has ended."""
        import grpc
        from google.protobuf import json_format

        sys.path.append(str(PROJECT / "proto"))
        messages, services = grpc.protos_and_services("tenon/v1/jobs.proto")
        printed = subprocess.run([TENON, *arguments, "--print-request"], capture_output=True, check=True).stdout
        request = json_format.Parse(printed, messages.SubmitJobRequest())
        token = [("authorization", f"Bearer {self.environment['TENON_TOKEN']}")]
        with grpc.insecure_channel(self.environment["TENON_COORDINATOR"].removeprefix("http://")) as channel:
            jobs, started = services.JobsStub(channel), time.perf_counter()
            job = jobs.SubmitJob(request, metadata=token).job
            list(jobs.WatchJob(messages.WatchJobRequest(id=job.id), metadata=token))
            return time.perf_counter() - started

    def peak_memory(self) -> int:
        """The sum of each process's peak, in bytes."""
        lines = (
            line for process in self.processes for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        )
        return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def start(workers: int, data_root: Path, temp: Path, options: list[list[str]] | None = None) -> Iterator[Cluster]:
    """`options` are further ones for each worker."""
    address = free_address()
    environment = {**os.environ, "TENON_TOKEN": secrets.token_hex(16), "TENON_COORDINATOR": f"http://{address}"}
    cluster = Cluster(environment, [])
    with tempfile.TemporaryDirectory(dir=temp) as state:
        commands = [["coordinator", "--listen", address, "--http", "127.0.0.1:0"]]
        commands += [["worker", "--threads", "1", "--temp-dir", str(temp), *own] for own in options or workers * [[]]]
        servers = {**environment, "TENON_LOG": "error", "TENON_DATA_ROOT": str(data_root), "TENON_STATE_DIR": state}
        try:
            cluster.processes += [subprocess.Popen([TENON, *command], env=servers) for command in commands]
            deadline = time.monotonic() + 20
            while live_workers(environment) < workers:
                if time.monotonic() > deadline:
                    raise SystemExit("the cluster did not start")
                time.sleep(0.05)
            yield cluster
        finally:
            for process in reversed(cluster.processes):
                process.terminate()
                process.wait()


def live_workers(environment: dict[str, str]) -> int:
    listed = subprocess.run([TENON, "workers", "--json"], env=environment, capture_output=True, check=False)
    return len(json.loads(listed.stdout)) if listed.returncode == 0 else 0
