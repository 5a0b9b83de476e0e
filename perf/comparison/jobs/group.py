"""How long a large group takes to settle, in each protocol."""

import uuid

from ..host import Figures
from .job import Bench, Job

MEMBERS = 500
PROTOCOLS = ("classic", "consumer")

# A classic group settles within a second, which gives Kafka's JIT little to go by.
KAFKA_CLASSIC_WARMUPS = 3


def _join(bench: Bench, protocol: str) -> Figures:
    members = bench.scaled(MEMBERS)
    options = {"members": members, "partitions": 2 * members, "protocol": protocol}
    # A topic that is kept, since deleting it would be work in a later window.
    return bench.run("join", {"topic": f"shared-{uuid.uuid4().hex}", **options})


def _warm_up(bench: Bench) -> None:
    for _ in range(KAFKA_CLASSIC_WARMUPS if bench.cluster.name == "kafka" else 1):
        _join(bench, "classic")
    _join(bench, "consumer")


def _round(bench: Bench) -> Figures:
    runs = {protocol: _join(bench, protocol) for protocol in PROTOCOLS}
    return {f"{protocol}_{name}": run[name] for protocol, run in runs.items() for name in run}


JOB = Job(
    about="500 members join a group at once, until each owns 2 of 1,000 partitions. There is no"
    " initial delay. Classic members heartbeat every 100 ms, and the others when they are told to.",
    rows=(
        ("classic_seconds", "classic: settled in, s", 3),
        ("classic_cpu_seconds", "classic: broker CPU, s", 3),
        ("classic_generator_cpu_seconds", "classic: generator CPU, s", 3),
        ("consumer_seconds", "consumer: settled in, s", 3),
        ("consumer_cpu_seconds", "consumer: broker CPU, s", 3),
        ("consumer_generator_cpu_seconds", "consumer: generator CPU, s", 3),
    ),
    warm_up=_warm_up,
    round=_round,
    settings={},
)
