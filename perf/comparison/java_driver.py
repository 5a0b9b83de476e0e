"""Load from Kafka's own ProducerPerformance and ConsumerPerformance, running side by side."""

import json
import random
import re
import string
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .brokers import java
from .cluster import Cluster
from .generator import TOPIC, Run, between
from .host import Child, Cpus, Figures, flags, spawn
from .workload import Workload

PAYLOADS = 10_000
PAYLOAD_FILE_BYTES_MAX = 16 << 20
ENDLESS = 2_000_000_000

# The consumer stops after this long without a record, so it must outlast the producer's start.
CONSUMER_PATIENCE_MS = 10_000

# Each run starts new clients, and their own JIT needs this long.
WARMUP_SECONDS_MIN = 10


def can_drive(workload: Workload) -> bool:
    counts = (workload.producers, workload.topics, workload.groups)
    plain = not workload.keyed and not workload.records_per_request
    return counts == (1, 1, 1) and plain and workload.has_retention


@dataclass(frozen=True)
class JavaDriver:
    workload: Workload
    cpus: Cpus
    scratch: Path

    def run(self, cluster: Cluster, run: Run) -> Figures:
        """Returns totals over a window that starts and ends at a report of the producer's."""
        with (
            spawn("consumer", self._consumer(cluster), self.cpus, self.scratch) as consumer,
            spawn("producer", self._producer(cluster, run), self.cpus, self.scratch) as producer,
        ):
            reports = _acknowledged(producer)

            def sample_after(seconds: float) -> Figures:
                deadline = time.monotonic() + seconds
                records = next(total for total in reports if time.monotonic() >= deadline)
                cpu = producer.cpu_seconds() + consumer.cpu_seconds()
                return cluster.counters() | {"records": records, "generator_cpu_seconds": cpu}

            start = sample_after(max(run.warmup, WARMUP_SECONDS_MIN))
            end = sample_after(run.seconds)
            producer.process.kill()
            consumed = _consumed(consumer)
            if "Exception" in producer.log_text():
                raise producer.failure("met an error")
            if consumed < end["records"]:
                raise consumer.failure(f"read {consumed} of {end['records']} records")
        return between(start, end)

    def _producer(self, cluster: Cluster, run: Run) -> list[str]:
        workload = self.workload
        options = {
            "bootstrap-server": cluster.bootstrap,
            "topic": TOPIC,
            "num-records": ENDLESS,
            "throughput": run.rate or -1,
            "payload-file": self._payload_file(),
            "reporting-interval": 250,
        }
        return [
            *java(),
            "org.apache.kafka.tools.ProducerPerformance",
            *flags(options),
            *workload.client_flags(self.scratch),
            "--command-property",
            f"batch.size={workload.batch_size}",
            f"linger.ms={workload.linger_ms}",
            f"compression.type={workload.compression}",
            f"max.in.flight.requests.per.connection={workload.max_in_flight}",
        ]

    def _consumer(self, cluster: Cluster) -> list[str]:
        # With one group for all runs, each consumer starts where the last one stopped.
        options = {
            "bootstrap-server": cluster.bootstrap,
            "topic": TOPIC,
            "group": TOPIC,
            "num-records": ENDLESS,
            "timeout": CONSUMER_PATIENCE_MS,
        }
        tool = "org.apache.kafka.tools.ConsumerPerformance"
        return [*java(), tool, *flags(options), *self.workload.client_flags(self.scratch)]

    def _payload_file(self) -> Path:
        """Ready-made values, since the tool would spend its core on making random ones."""
        path = self.scratch / "payloads"
        if not path.exists():
            rng = random.Random(0)
            count = min(PAYLOADS, PAYLOAD_FILE_BYTES_MAX // self.workload.record_size)
            path.write_text("".join(f"{_value(self.workload, rng)}\n" for _ in range(count)))
        return path


def _value(workload: Workload, rng: random.Random) -> str:
    if workload.payload == "random":
        return "".join(rng.choices(string.ascii_letters + string.digits, k=workload.record_size))
    text = ""
    while len(text) < workload.record_size:
        event = {
            "id": rng.randbytes(4).hex(),
            "user": rng.randrange(1_000_000),
            "event": rng.choice(("view", "click", "search", "checkout")),
            "region": rng.choice(("eu-west", "us-east", "ap-south")),
            "amount": rng.randrange(50_000) / 100,
        }
        text += json.dumps(event, separators=(",", ":"))
    return text[: workload.record_size]


def _acknowledged(producer: Child) -> Iterator[int]:
    """The running total of records, at each report."""
    total = 0
    for line in producer.lines():
        if report := re.match(r"(\d+) records sent", line):
            total += int(report[1])
            yield total
    raise producer.failure("stopped early")


def _consumed(consumer: Child) -> int:
    rows = [line.split(", ") for line in consumer.lines() if ", " in line]
    consumer.require_success()
    return int(rows[-1][rows[0].index("data.consumed.in.nMsg")])
