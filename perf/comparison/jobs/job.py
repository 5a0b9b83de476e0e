"""What the jobs share: starting a broker, and taking rounds in turn."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import brokers
from ..cluster import Cluster
from ..generator import Generator, between
from ..host import CompareError, Figures, flags, output_of, progress, scratch_in
from ..rounds import Measured, Method
from ..workload import Workload

# --quick divides a job's size by this.
QUICK_DIVISOR = 50

# Records a second of the load that runs beside a job.
LIVE_RATE = 2_000

CORE_ROWS = (
    ("broker_cores", "broker CPU, cores", 2),
    ("jit_cores", "of which the JIT's", 2),
    ("generator_cores", "generator CPU, cores", 2),
    ("machine_cores", "whole machine CPU, cores", 2),
)


def in_cores(figures: Figures) -> Figures:
    """The figures of CORE_ROWS, from a run's."""
    return {
        "broker_cores": figures["cpu_seconds"] / figures["seconds"],
        "jit_cores": figures["jit_cpu_seconds"] / figures["seconds"],
        "generator_cores": figures["generator_cpu_seconds"] / figures["seconds"],
        "machine_cores": figures["machine_cpu_seconds"] / figures["seconds"],
    }


@dataclass(frozen=True)
class Bench:
    """One running broker, and the means to put load on it."""

    method: Method
    cluster: Cluster
    generator: Generator

    def run(self, mode: str, options: dict[str, object]) -> Figures:
        return self.generator.job(self.cluster, [mode, *flags(options)])

    def live(self, meanwhile: Callable[[], object], linger_ms: int = 0) -> Figures:
        """The latencies of a light load, and what the broker spent, while `meanwhile` runs."""
        generator = replace(self.generator, workload=Workload(linger_ms=linger_ms))
        with generator.riding(self.cluster, self.method.lead_in, LIVE_RATE) as latencies:
            before = self.cluster.counters()
            meanwhile()
            after = self.cluster.counters()
        return latencies | between(before, after)

    def scaled(self, size: int) -> int:
        return size // QUICK_DIVISOR if self.method.quick else size

    def sync(self) -> None:
        """What is dirty now must not be written back in the next window."""
        output_of(["sync", "--file-system", self.generator.scratch])


@dataclass(frozen=True)
class Job:
    about: str
    # A figure, its label, and the digits after its point. The first is the headline.
    rows: tuple[tuple[str, str, int], ...]
    warm_up: Callable[[Bench], None]
    round: Callable[[Bench], Figures]
    # What both brokers are given.
    settings: dict[str, str]
    # Whether a round leaves so much behind that the next needs a new broker.
    is_large: bool = False
    servers: tuple[str, ...] = ("kafka", "tailrace")
    # What Kafka alone is given, because it does this job best so.
    kafka_settings: dict[str, str] = field(default_factory=dict)

    def measure(self, method: Method, root: Path) -> dict[str, Measured]:
        measured = {name: Measured() for name in method.settings if name in self.servers}
        if not measured:
            raise CompareError(f"this job runs only on {' and '.join(self.servers)}")

        def take_round(bench: Bench) -> None:
            bench.sync()
            rounds = measured[bench.cluster.name].rounds
            rounds.append(self.round(bench))
            figure, label, digits = self.rows[0]
            headline = f"{label}: {rounds[-1][figure]:,.{digits}f}"
            progress(f"  {bench.cluster.name}, round {len(rounds)}: {headline}")

        if self.is_large:
            for name in [*measured] * method.large_rounds:
                with self._start(name, method, root) as bench:
                    take_round(bench)
        else:
            with ExitStack() as running:
                started = [running.enter_context(self._start(n, method, root)) for n in measured]
                for bench in started * method.rounds:
                    take_round(bench)
        return measured

    @contextmanager
    def _start(self, name: str, method: Method, root: Path) -> Iterator[Bench]:
        progress(f"  {name}: starting and warming up")
        with scratch_in(root) as scratch:
            settings = {"group.initial.rebalance.delay.ms": "0"} | self.settings
            settings |= self.kafka_settings if name == "kafka" else {}
            setup = brokers.Setup(1, settings | method.settings[name], method.broker_cpus, scratch)
            generator = Generator(method.binary, Workload(), method.generator_cpus, scratch)
            with brokers.start(name, method.binary, setup) as cluster:
                bench = Bench(method, cluster, generator)
                with cluster.compiling_on(method.cpus):
                    self.warm_up(bench)
                yield bench
