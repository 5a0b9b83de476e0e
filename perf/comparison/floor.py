"""Runs the floor program on requests of the shape that a broker was sent."""

import json
from collections.abc import Sequence
from pathlib import Path

from .generator import Run
from .host import Figures, flags, spawn
from .workload import Workload


def run_floor(
    binary: Path, workload: Workload, sent: Figures, run: Run, cpus: Sequence[int], scratch: Path
) -> Figures:
    """`cpus` are the server's and the load's."""
    options = {
        "bench": True,
        "producers": workload.producers,
        "partitions": workload.all_partitions,
        "groups": workload.groups,
        "record-bytes": workload.record_bytes,
        "records-per-request": round(sent["records"] / sent["produce_requests"]),
        "batches-per-request": round(sent["produced_batches"] / sent["produce_requests"]),
        "in-flight": workload.max_in_flight,
        "payload": workload.payload,
        "compression": workload.compression,
        "durable": workload.flush_messages == 1,
        "segment-bytes": workload.segment_bytes,
        "retention-bytes": workload.retention_bytes,
        "warmup": run.warmup,
        "duration": run.seconds,
        "records": run.records,
        "server-cpu": cpus[0],
        "load-cpu": cpus[1],
        "dir": scratch,
    }
    with spawn("floor", [binary, *flags(options)], cpus, scratch) as floor:
        output = "".join(floor.lines())
        floor.require_success()
    result = json.loads(output)
    return {
        "records_per_cpu_second": result["records_per_cpu_second"],
        "records_per_second": result["records_per_second"],
        "retention_deleting": int(result["retention_deleting"]),
        "broker_cores": result["server_cpu_seconds"] / result["seconds"],
        "generator_cores": result["load_cpu_seconds"] / result["seconds"],
    }
