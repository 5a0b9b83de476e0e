"""How long writes pause when a broker of three is killed, and when all are restarted in turn."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from . import brokers
from .cluster import Cluster, View
from .generator import TOPIC, Generator
from .host import CompareError, Figures, flags, progress, scratch_in, spawn
from .rounds import Method
from .workload import Workload

# Nothing is deleted: at this rate a round writes a few hundred MiB at most.
WORKLOAD = Workload(brokers=3, partitions=1000, record_size=100, keyed=True)

# Each record is a batch, and Kafka on two cores falls behind at 10,000 a second. A pause runs from
# the first record that had to wait, and at this rate one reaches each broker every 1.5 ms.
RATE = 2_000

# The load goes on this long after the cluster looks settled, to catch a late pause.
AFTERMATH_SECONDS = 1

# Of Kafka's warm-up, the share that it gets again before each later scenario.
WARMUP_SHARE = 1 / 4

SCENARIOS = {
    "steady": "no failure",
    "leader": "kill -9 of a leader",
    "controller": "kill -9 of the controller",
    "rolling": "rolling restart",
}


@dataclass
class Outcome:
    """A scenario's figures, by broker and then round, and why any round was void."""

    rounds: dict[str, list[Figures]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def measure(method: Method, rate: int, root: Path) -> dict[str, Outcome]:
    """Each round has a new cluster, since the last one's JVMs have all just been restarted."""
    outcomes = {scenario: Outcome() for scenario in SCENARIOS}
    for number in range(1, method.rounds + 1):
        for name, given in method.settings.items():
            progress(f"{name}, round {number}")
            scenario = next(iter(SCENARIOS))
            try:
                with scratch_in(root) as scratch:
                    settings = WORKLOAD.broker_settings() | given
                    cpus = method.broker_cpus
                    setup = brokers.Setup(WORKLOAD.brokers, settings, cpus, scratch, failover=True)
                    with brokers.start(name, method.binary, setup) as cluster:
                        trial = Trial(method, cluster, rate, scratch)
                        for scenario, label in SCENARIOS.items():
                            figures = trial.run(scenario)
                            outcomes[scenario].rounds.setdefault(name, []).append(figures)
                            progress(f"  {label}: {figures['pause_ms']:,.0f} ms")
            except CompareError as error:
                progress(f"  void: {error}")
                outcomes[scenario].errors.append(f"{name}, round {number}: {error}")
    return outcomes


class Trial:
    """One cluster, put through one scenario after another."""

    def __init__(self, method: Method, cluster: Cluster, rate: int, scratch: Path) -> None:
        self.method = method
        self.cluster = cluster
        self.rate = rate
        self.scratch = scratch
        self.generator = Generator(method.binary, WORKLOAD, method.generator_cpus, scratch)
        self.down: int | None = None
        self.warmup = method.warmup
        self.generator.write_one(cluster, TOPIC, WORKLOAD.topic_flags())

    def run(self, scenario: str) -> Figures:
        self._mend()
        self._balance()
        if self.cluster.name == "kafka":
            # A run of its own, so that a cold JVM's backlog is gone before the window.
            self._ride(lambda: time.sleep(self.warmup))
            self.warmup = self.method.warmup * WARMUP_SHARE
        faults = {
            "steady": lambda: time.sleep(self.method.seconds),
            "leader": self._kill_leader,
            "controller": self._kill_controller,
            "rolling": self._roll,
        }
        return self._ride(faults[scenario])

    def _ride(self, fault: Callable[[], None]) -> Figures:
        try:
            with self.generator.riding(self.cluster, self.method.lead_in, self.rate) as figures:
                fault()
                time.sleep(AFTERMATH_SECONDS)
        finally:
            # A broker that died by itself is the cause of whatever else went wrong.
            self.cluster.require_running(but=self.down)
        return figures

    def _kill_leader(self) -> None:
        controller = brokers.controller_of(self.cluster)
        partitions = self.cluster.await_whole().partitions
        led = Counter(one.leader for one in partitions if one.leader != controller)
        if not led:
            raise CompareError("the controller leads every partition")
        self._kill(max(led, key=led.__getitem__))

    def _kill_controller(self) -> None:
        self._kill(brokers.controller_of(self.cluster))

    def _kill(self, node: int) -> None:
        self.cluster.brokers[node].kill()
        self._await_gone(node)

    def _roll(self) -> None:
        for node, broker in self.cluster.brokers.items():
            broker.terminate()
            self._await_gone(node)
            self._mend()

    def _await_gone(self, node: int) -> None:
        """Until then, a full ISR could be old news."""
        self.down = node

        def is_gone(view: View) -> bool:
            return all(
                one.leader in one.in_sync and node not in one.in_sync for one in view.partitions
            )

        self.cluster.await_view(f"leaders and ISRs without broker {node}", is_gone, but=node)

    def _mend(self) -> None:
        if self.down is not None:
            broker, self.down = self.cluster.brokers[self.down], None
            broker.start()
            broker.await_port()
        self.cluster.await_whole()

    def _balance(self) -> None:
        """Gives each broker its third of the leaders back, so that every scenario starts alike."""
        if _is_balanced(self.cluster.await_whole()):
            return
        options = {
            "bootstrap-server": self.cluster.bootstrap,
            "election-type": "preferred",
            "all-topic-partitions": True,
        }
        tool = [*brokers.java(), brokers.BRIEFLY, "org.apache.kafka.tools.LeaderElectionCommand"]
        with spawn("election", [*tool, *flags(options)], self.method.cpus, self.scratch) as child:
            # It lists every partition, which could fill the pipe.
            "".join(child.lines())
            child.require_success()
        self.cluster.await_view("the preferred leaders", _is_balanced)


def _is_balanced(view: View) -> bool:
    return all(partition.leader == partition.preferred_leader for partition in view.partitions)
