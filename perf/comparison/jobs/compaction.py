"""What compacting a large log costs, and what it does to a live load beside it."""

import time

from ..host import MIB, Figures, bytes_on_disk
from .job import Bench, Job

# Each is written twice, in records of 107 bytes.
KEYS = 10_000_000
WARMUP_DIVISOR = 10

# The window goes on this long after the swap, to take in the deletion of the old files.
AFTERMATH_SECONDS = 0.5
# The Java client's default.
LINGER_MS = 5


def _warm_up(bench: Bench) -> None:
    bench.run("compact", {"keys": bench.scaled(KEYS) // WARMUP_DIVISOR})
    if bench.cluster.name == "kafka":
        bench.live(lambda: time.sleep(bench.method.warmup), LINGER_MS)


def _round(bench: Bench) -> Figures:
    log = bench.cluster.brokers[1].data / "keys-0"
    options = ["compact", "--topic", "keys", "--keys", str(bench.scaled(KEYS))]
    with bench.generator.stepped(bench.cluster, options) as (step, result):

        def compact() -> None:
            step()
            time.sleep(AFTERMATH_SECONDS)

        bench.sync()
        before = bench.live(lambda: time.sleep(2 * bench.method.seconds), LINGER_MS)
        size_before = bytes_on_disk(log)
        during = bench.live(compact, LINGER_MS)
    live_cpu_seconds = before["cpu_seconds"] / before["seconds"] * during["seconds"]
    return result | {
        "net_cpu_seconds": during["cpu_seconds"] - live_cpu_seconds,
        "cpu_seconds": during["cpu_seconds"],
        "jit_cpu_seconds": during["jit_cpu_seconds"],
        "machine_cpu_seconds": during["machine_cpu_seconds"],
        "live_p99_before_us": before["end_to_end_p99_us"],
        "live_p99_during_us": during["end_to_end_p99_us"],
        "live_p99_growth": during["end_to_end_p99_us"] / before["end_to_end_p99_us"],
        "mib_before": size_before / MIB,
        "mib_after": bytes_on_disk(log) / MIB,
    }


JOB = Job(
    about="A partition of 2 GiB, with 10 million keys that are each written twice in a shuffled"
    " order, is compacted in one pass and read back. Meanwhile another topic carries 2,000"
    " records a second; what that cost just before is taken off the CPU time.",
    rows=(
        ("net_cpu_seconds", "broker CPU for compaction, s", 2),
        ("cpu_seconds", "broker CPU with the live load, s", 2),
        ("jit_cpu_seconds", "of which the JIT's", 2),
        ("machine_cpu_seconds", "whole machine CPU, s", 2),
        ("seconds", "compacted in, s", 2),
        ("live_p99_before_us", "live end to end p99 before, µs", 0),
        ("live_p99_during_us", "live end to end p99 during, µs", 0),
        ("live_p99_growth", "during over before", 2),
        ("records_before", "records before", 0),
        ("records_after", "records after", 0),
        ("mib_before", "on disk before, MiB", 0),
        ("mib_after", "on disk after, MiB", 0),
    ),
    warm_up=_warm_up,
    round=_round,
    settings={
        "log.cleaner.backoff.ms": "100",
        # Kafka needs 24 bytes a key, and fills its map to 90%.
        "log.cleaner.dedupe.buffer.size": str(320 * MIB),
        "log.segment.delete.delay.ms": "0",
    },
    is_large=True,
)
