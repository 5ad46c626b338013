"""Submits a join and watches it, then submits another and cancels it. docs/api.md says how to make the stubs."""

import os
import uuid

import grpc
from tenon.v1 import jobs_pb2, jobs_pb2_grpc, spec_pb2

TOKEN = [("authorization", f"Bearer {os.environ['TENON_TOKEN']}")]


def submit(jobs: jobs_pb2_grpc.JobsStub, output: str) -> int:
    join = spec_pb2.JoinSpec(
        left={"path": "cluster:examples/orders.csv"},
        right={"path": "cluster:examples/products.csv"},
        on="product=id",
        output={"path": output},
    )
    request = jobs_pb2.SubmitJobRequest(request_id=str(uuid.uuid4()), join=join)
    return jobs.SubmitJob(request, metadata=TOKEN).job.id


with grpc.insecure_channel(os.environ["TENON_COORDINATOR"].removeprefix("http://")) as channel:
    jobs = jobs_pb2_grpc.JobsStub(channel)

    watched = jobs_pb2.WatchJobRequest(id=submit(jobs, "cluster:joined.csv"))
    *_, last = jobs.WatchJob(watched, metadata=TOKEN)
    print(jobs_pb2.JobState.Name(last.job.state), last.job.failure.message or last.job.report.rows_written)

    unwanted = jobs_pb2.CancelJobRequest(id=submit(jobs, "cluster:unwanted.csv"))
    print(jobs_pb2.JobState.Name(jobs.CancelJob(unwanted, metadata=TOKEN).job.state))
