"""Groups that commit offsets at the top rate."""

from ..host import CompareError, Figures
from ..rounds import WARMUP_STEPS
from .job import CORE_ROWS, Bench, Job, in_cores

GROUPS = 1000


def _commit(bench: Bench, warmup: float, seconds: float) -> Figures:
    options = {"groups": bench.scaled(GROUPS), "warmup": warmup, "duration": seconds}
    return bench.run("commit", {**options})


def _warm_up(bench: Bench) -> None:
    for _ in range(WARMUP_STEPS if bench.cluster.name == "kafka" else 1):
        _commit(bench, 0, bench.method.warmup / WARMUP_STEPS)


def _round(bench: Bench) -> Figures:
    figures = _commit(bench, bench.method.lead_in, bench.method.seconds)
    if not figures["commits"]:
        raise CompareError(f"{bench.cluster.name} acknowledged nothing; use a longer --duration")
    return figures | {
        "commits_per_cpu_second": figures["commits"] / figures["cpu_seconds"],
        **in_cores(figures),
    }


JOB = Job(
    about="1,000 groups commit 12 offsets at a time, each as soon as its last commit is answered.",
    rows=(
        ("commits_per_cpu_second", "commits per CPU-second", 0),
        ("commits_per_second", "commits per second", 0),
        *CORE_ROWS,
        ("disk_bytes_written", "disk bytes written", 0),
    ),
    warm_up=_warm_up,
    round=_round,
    settings={},
)
