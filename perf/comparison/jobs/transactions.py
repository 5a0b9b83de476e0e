"""Consume-transform-produce, at the top rate for its cost and at a fixed rate for its latency."""

import time

from ..host import Figures
from ..rounds import WARMUP_STEPS
from .job import CORE_ROWS, Bench, Job, in_cores

RECORDS = 1_600_000
# 500 transactions a second.
PACED_RATE = 50_000


def _transform(bench: Bench, records: int, rate: int | None = None) -> Figures:
    return bench.run("transactions", {"records": bench.scaled(records), "rate": rate})


def _warm_up(bench: Bench) -> None:
    deadline = time.monotonic() + bench.method.warmup
    _transform(bench, RECORDS // WARMUP_STEPS)
    while bench.cluster.name == "kafka" and time.monotonic() < deadline:
        _transform(bench, RECORDS // 2)


def _round(bench: Bench) -> Figures:
    paced = _transform(bench, int(PACED_RATE * bench.method.seconds), PACED_RATE)
    bench.sync()
    figures = _transform(bench, RECORDS)
    return figures | {
        "records_per_cpu_second": figures["records"] / figures["cpu_seconds"],
        **in_cores(figures),
        **{f"paced_{name}": value for name, value in paced.items()},
    }


JOB = Job(
    about="16 producers copy 1,600,000 records of 100 bytes from topic to topic, 100 in each"
    " transaction, with the offsets. Only the copying is measured: at the top rate, and for"
    " --duration at 50,000 records a second.",
    rows=(
        ("records_per_cpu_second", "records per CPU-second", 0),
        ("records_per_second", "records per second", 0),
        ("commit_p99_us", "commit p99, µs", 0),
        ("transaction_p99_us", "whole transaction p99, µs", 0),
        *CORE_ROWS,
        ("paced_records_per_second", "paced: records per second", 0),
        ("paced_commit_p50_us", "paced: commit p50, µs", 0),
        ("paced_commit_p99_us", "paced: commit p99, µs", 0),
        ("paced_transaction_p99_us", "paced: whole transaction p99, µs", 0),
    ),
    warm_up=_warm_up,
    round=_round,
    settings={},
    kafka_settings={
        # A write waits for the last transaction's markers in steps of this, which is 20 by default.
        "add.partitions.to.txn.retry.backoff.ms": "1",
        # Each run deletes its topics. Their files must be gone before Kafka's next window.
        "log.segment.delete.delay.ms": "200",
        "log.initial.task.delay.ms": "200",
    },
)
