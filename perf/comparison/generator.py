"""Load from `tailrace bench`, with the broker sampled at the edges of the measured window."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .brokers import Broker
from .host import Cpus, Figures, flags, spawn
from .workload import Workload

TOPIC = "load"

# Kafka on one core needs this long to create 10,000 partitions.
TIMEOUT_SECONDS = 240


@dataclass(frozen=True)
class Run:
    """The measured window ends at whichever of `seconds` and `records` comes first."""

    warmup: float
    seconds: float
    records: int | None = None
    rate: int | None = None


def between(start: Figures, end: Figures) -> Figures:
    return {name: end[name] - start[name] for name in end}


@dataclass(frozen=True)
class Generator:
    binary: Path
    workload: Workload
    cpus: Cpus
    scratch: Path

    def write_one(self, broker: Broker, topic: str, topic_flags: list[str]) -> float:
        """Creates a topic and writes a record. Returns when it was acknowledged."""
        options = ["produce", "--topic", topic, *topic_flags, "--records", "1"]
        return self._bench(broker, options)[1]["seconds"]

    def run(self, broker: Broker, run: Run) -> Figures:
        """Returns totals over the window, and latencies."""
        options = ["end-to-end", *self.workload.topic_flags(), *self.workload.load_flags()]
        options += flags(
            {
                "topic": TOPIC,
                "warmup": run.warmup,
                "duration": run.seconds,
                "records": run.records,
                "rate": run.rate,
            }
        )
        start, end, result = self._bench(broker, options)
        figures = between(start, end)
        counts = ("records", "produce_requests", "produced_batches", "fetch_requests")
        figures |= {name: result[name] for name in (*counts, "seconds", "generator_cpu_seconds")}
        figures["bytes_per_second"] = result["bytes_per_second"]
        for latency in ("ack", "end_to_end"):
            for rank in ("p50", "p99", "p999"):
                figures[f"{latency}_{rank}_us"] = result[f"{latency}_latency_us"][rank]
        return figures

    def _bench(self, broker: Broker, options: list[str]) -> tuple[Figures, Figures, Any]:
        command = [self.binary, "bench", *options]
        command += flags({"bootstrap": broker.address, "timeout": TIMEOUT_SECONDS, "json": True})
        events = {}
        with spawn("tailrace bench", command, self.cpus, self.scratch) as bench:
            for line in bench.lines():
                event = json.loads(line)
                name = event["event"]
                events[name] = event if name == "result" else broker.counters()
            broker.child.require_running()
            bench.require_success()
        return events["start"], events["end"], events["result"]
