"""One workload from start to finish: start the brokers, warm them up, and measure them in turn."""

import statistics
import time
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from . import acls, brokers
from .cluster import Cluster
from .floor import run_floor
from .generator import TOPIC, Generator, Run
from .host import CompareError, Cpus, Figures, bytes_on_disk, output_of, progress
from .java_driver import JavaDriver
from .workload import Workload

DATA_BYTES_MAX = 10 << 30
IDLE_SECONDS = 1

# Kafka takes every step, because clients that leave and come back make its JIT compile again.
# Tailrace only has to fill its retention, so it may stop after any.
WARMUP_STEPS = 4


@dataclass(frozen=True)
class Method:
    """How every workload is measured."""

    binary: Path
    floor_binary: Path | None
    # The brokers to run, each with the user's settings for it.
    settings: dict[str, dict[str, str]]
    # With one, a second Tailrace runs on it, named "tuned".
    profile: Path | None
    cpus: Cpus
    pinned: bool
    java_driver: bool
    # Whether jobs are scaled down.
    quick: bool
    rounds: int
    # Of the jobs that need a new broker for each round.
    large_rounds: int
    warmup: float
    lead_in: float
    seconds: float
    rate: int | Literal["half"] | None

    @property
    def broker_cpus(self) -> Cpus:
        return self.cpus[:1] if self.pinned else self.cpus

    @property
    def generator_cpus(self) -> Cpus:
        return self.cpus[1:] if self.pinned else self.cpus


@dataclass
class Measured:
    """One server's figures: those taken once, and those of each round."""

    once: Figures = field(default_factory=dict)
    rounds: list[Figures] = field(default_factory=list)

    def medians(self) -> Figures:
        names = self.rounds[0]
        return {name: statistics.median(run[name] for run in self.rounds) for name in names}


class Comparison:
    """Both brokers stay up and keep their topics, so a round starts warm and with full logs."""

    def __init__(self, method: Method, workload: Workload, scratch: Path) -> None:
        self.method = method
        self.workload = workload
        self.scratch = scratch
        self.generator = Generator(method.binary, workload, method.generator_cpus, scratch)
        java_driver = JavaDriver(workload, method.generator_cpus, scratch)
        self.driver = java_driver if method.java_driver else self.generator
        runs = method.rounds + 1 + (method.rate == "half")
        # A lead-in has no bound in records, so without retention all of them share a short time.
        lead_in = method.lead_in if workload.has_retention else min(method.lead_in, 3 / runs)
        self.round = Run(lead_in, method.seconds, workload.records_max(runs))
        self.measured = {name: Measured() for name in method.settings}

    def measure_brokers(self) -> None:
        with ExitStack() as running:
            started = []
            for name in self.measured:
                progress(f"  {name}: starting and warming up")
                started.append(running.enter_context(self._start(name)))
                if name == "guarded":
                    acls.create(self.method.binary, started[-1].brokers[1].address)
                self._warm_up(started[-1])
            rate = self.method.rate
            if rate == "half":
                rate = max(1, round(self._run(started[0], self.round)["records_per_second"] / 2))
            self.round = replace(self.round, rate=rate)
            for _ in range(self.method.rounds):
                for cluster in started:
                    self._record(cluster.name, self._run(cluster, self.round))
            for cluster in started:
                once = self.measured[cluster.name].once
                once["peak_rss_mib"] = cluster.memory_mib("VmHWM")
                if cluster.zookeeper:
                    once["zookeeper_peak_rss_mib"] = cluster.zookeeper.child.memory_mib("VmHWM")

    def measure_floor(self, binary: Path, scratch: Path) -> None:
        sent = list(self.measured.values())[-1].rounds[-1]
        run = self.round
        if self.workload.has_retention:
            run = replace(run, warmup=self.method.warmup)
        self.measured["floor"] = Measured()
        for _ in range(self.method.rounds):
            figures = run_floor(binary, self.workload, sent, run, self.method.cpus, scratch)
            self._record("floor", figures)

    def _start(self, name: str) -> AbstractContextManager[Cluster]:
        settings = self.workload.broker_settings() | self.method.settings[name]
        count, cpus = self.workload.brokers, self.method.broker_cpus
        setup = brokers.Setup(
            count, settings, cpus, self.scratch, profile=self.method.profile, tls=self.workload.tls
        )
        return brokers.start(name, self.method.binary, setup)

    def _warm_up(self, cluster: Cluster) -> None:
        once = self.measured[cluster.name].once
        written_at = self.generator.write_one(cluster, "first", ["--partitions", "1"])
        once["start_to_first_write_seconds"] = written_at - cluster.started_at
        time.sleep(IDLE_SECONDS)
        once["idle_rss_mib"] = cluster.memory_mib("VmRSS")
        if self.method.java_driver:
            self.generator.write_one(cluster, TOPIC, self.workload.topic_flags())
        step = replace(self.round, warmup=0, seconds=self.method.warmup / WARMUP_STEPS)
        # JVMs that share a core each need the time that one would.
        steps = WARMUP_STEPS * self.workload.brokers
        if step.records:
            step = replace(step, records=max(1, step.records // steps))
        with cluster.compiling_on(self.method.cpus):
            for _ in range(steps):
                self._run(cluster, step)
                is_steady = not self.workload.has_retention or self._is_deleting(cluster)
                if is_steady and cluster.name != "kafka":
                    break

    def _is_deleting(self, cluster: Cluster) -> bool:
        return cluster.has_deleted(TOPIC if self.workload.topics == 1 else f"{TOPIC}-0")

    def _run(self, cluster: Cluster, run: Run) -> Figures:
        deleting = self._is_deleting(cluster)
        figures = self.driver.run(cluster, run)
        if self.workload.brokers > 1:
            # A follower that has dropped out would make a record look cheaper than it is.
            figures["in_sync"] = int(cluster.is_whole())
        # What this broker left dirty must not be written back in the other's window.
        output_of(["sync", "--file-system", self.scratch])
        if bytes_on_disk(self.scratch) > DATA_BYTES_MAX:
            raise CompareError("the data passed 10 GiB; lower the workload's retained-mib")
        records, seconds = figures["records"], figures["seconds"]
        if not records:
            raise CompareError(f"{cluster.name} acknowledged nothing; use a longer --duration")
        return figures | {
            "records_per_cpu_second": records / figures["cpu_seconds"],
            "records_per_second": records / seconds,
            "machine_cpu_us_per_record": figures["machine_cpu_seconds"] / records * 1e6,
            "disk_bytes_per_record": figures["disk_bytes_written"] / records,
            "broker_cores": figures["cpu_seconds"] / seconds,
            "generator_cores": figures["generator_cpu_seconds"] / seconds,
            "machine_cores": figures["machine_cpu_seconds"] / seconds,
            "retention_deleting": int(deleting),
        }

    def _record(self, name: str, figures: Figures) -> None:
        rounds = self.measured[name].rounds
        rounds.append(figures)
        progress(
            f"  {name}, round {len(rounds)}: {figures['records_per_second']:,.0f} records/s,"
            f" {figures['records_per_cpu_second']:,.0f} per CPU-second"
        )
