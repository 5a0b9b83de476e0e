"""Load from `tailrace bench`, with the servers sampled at the edges of the measured window."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cluster import Cluster
from .host import Child, Cpus, Figures, flags, spawn
from .workload import Workload

TOPIC = "load"

# Kafka on one core needs this long to create 10,000 partitions.
TIMEOUT_SECONDS = 240

# A write that still fails after this long voids a run with retries.
RIDING_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Run:
    """The measured window ends at whichever of `seconds` and `records` comes first."""

    warmup: float
    seconds: float
    records: int | None = None
    rate: int | None = None


def between(start: Figures, end: Figures) -> Figures:
    return {name: end[name] - start[name] for name in end}


def _numbers(result: dict[str, object]) -> Figures:
    return {name: value for name, value in result.items() if isinstance(value, int | float)}


@dataclass(frozen=True)
class Generator:
    binary: Path
    workload: Workload
    cpus: Cpus
    scratch: Path

    def write_one(self, cluster: Cluster, topic: str, topic_flags: list[str]) -> float:
        """Creates a topic and writes a record. Returns when it was acknowledged."""
        options = ["produce", "--topic", topic, *topic_flags, "--records", "1"]
        return self._bench(cluster, options)[1]["seconds"]

    def run(self, cluster: Cluster, run: Run) -> Figures:
        """Returns totals over the window, and latencies."""
        window = {"warmup": run.warmup, "duration": run.seconds, "records": run.records}
        options = self._end_to_end({**window, "rate": run.rate})
        start, end, result = self._bench(cluster, options)
        figures = between(start, end)
        counts = ("records", "produce_requests", "produced_batches", "fetch_requests")
        figures |= {name: result[name] for name in (*counts, "seconds", "generator_cpu_seconds")}
        figures["bytes_per_second"] = result["bytes_per_second"]
        for latency in ("ack", "end_to_end"):
            for rank in ("p50", "p90", "p99", "p999", "max"):
                figures[f"{latency}_{rank}_us"] = result[f"{latency}_latency_us"][rank]
        return figures

    @contextmanager
    def riding(self, cluster: Cluster, warmup: float, rate: int) -> Iterator[Figures]:
        """Load with retries, whose window is the block. The figures are there after it."""
        options = self._end_to_end(
            {"warmup": warmup, "rate": rate, "retry": True, "until-eof": True}
        )
        figures: Figures = {}
        with self._spawn(cluster, options, RIDING_TIMEOUT_SECONDS) as bench:
            events = map(json.loads, bench.lines())
            if next(events, None) is None:
                raise bench.failure("stopped before its window")
            yield figures
            bench.close_input()
            rest = list(events)
            bench.require_success()
        result = rest[-1]
        figures["pause_ms"] = result["longest_pause_us"] / 1000
        figures["end_to_end_p99_us"] = result["end_to_end_latency_us"]["p99"]
        counts = ("seconds", "records", "retried_records", "offered_records", "checked_records")
        figures |= {name: result[name] for name in counts}

    def job(self, cluster: Cluster, options: list[str]) -> Figures:
        """Returns the servers' totals over the window, and the mode's own figures."""
        start, end, result = self._bench(cluster, options)
        return between(start, end) | _numbers(result)

    @contextmanager
    def stepped(
        self, cluster: Cluster, options: list[str]
    ) -> Iterator[tuple[Callable[[], None], Figures]]:
        """A job that is ready for its window, with a function that runs the window to its end.

        It checks its work after the block, and then its figures are there.
        """
        figures: Figures = {}
        with self._spawn(cluster, [*options, "--stepped"], TIMEOUT_SECONDS) as bench:
            events = map(json.loads, bench.lines())

            def await_event(name: str) -> Figures:
                for event in events:
                    if event["event"] == name:
                        return _numbers(event)
                cluster.require_running()
                raise bench.failure(f"stopped before its {name} line")

            def step() -> None:
                print(file=bench.process.stdin, flush=True)
                await_event("end")

            await_event("ready")
            yield step, figures
            bench.close_input()
            figures |= await_event("result")
            bench.require_success()

    def _end_to_end(self, options: dict[str, object]) -> list[str]:
        shape = [*self.workload.topic_flags(), *self.workload.load_flags()]
        return ["end-to-end", "--topic", TOPIC, *shape, *flags(options)]

    def _bench(self, cluster: Cluster, options: list[str]) -> tuple[Figures, Figures, Any]:
        events = {}
        with self._spawn(cluster, options, TIMEOUT_SECONDS) as bench:
            for line in bench.lines():
                event = json.loads(line)
                name = event["event"]
                events[name] = event if name == "result" else cluster.counters()
            cluster.require_running()
            bench.require_success()
        return events["start"], events["end"], events["result"]

    def _spawn(
        self, cluster: Cluster, options: list[str], timeout: int
    ) -> AbstractContextManager[Child]:
        command = [self.binary, "bench", *options, *self.workload.client_flags(self.scratch)]
        command += flags({"bootstrap": cluster.bootstrap, "timeout": timeout, "json": True})
        return spawn(f"tailrace bench {options[0]}", command, self.cpus, self.scratch)
