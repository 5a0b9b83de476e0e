"""How long it takes to create many partitions."""

import time

from ..generator import between
from ..host import Figures
from .job import Bench, Job

TOPICS = 1000
WARMUP_DIVISOR = 10


def _warm_up(bench: Bench) -> None:
    bench.run("create", {"topic": "warm", "topics": bench.scaled(TOPICS) // WARMUP_DIVISOR})


def _round(bench: Bench) -> Figures:
    before = bench.cluster.counters()
    figures = bench.run("create", {"topic": "made", "topics": bench.scaled(TOPICS)})
    # A broker may answer first and make its files later.
    time.sleep(bench.method.seconds)
    in_all = between(before, bench.cluster.counters())
    return figures | {"cpu_seconds_in_all": in_all["cpu_seconds"]}


JOB = Job(
    about="1,000 topics of 10 partitions are created, until each partition has taken a record.",
    rows=(
        ("seconds", "until all took a write, s", 3),
        ("leaders_seconds", "until all leaders answered, s", 3),
        ("cpu_seconds", "broker CPU, s", 2),
        ("jit_cpu_seconds", "of which the JIT's", 2),
        ("cpu_seconds_in_all", "broker CPU with --duration more, s", 2),
        ("partitions", "partitions", 0),
    ),
    warm_up=_warm_up,
    round=_round,
    settings={},
    is_large=True,
)
