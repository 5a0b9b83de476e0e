"""How long /metrics takes on a broker with many partitions, and what it does to a live load."""

import http.client
import re
import statistics
import time

from ..cluster import LOOPBACK
from ..host import CompareError, Figures, output_of
from .job import Bench, Job

TOPICS = 1000
# Prometheus's default is 60 s, and 15 s is common.
SCRAPE_SECONDS = 1.0
SCRAPES = 5
GROUP = "behind"


def _scrape(bench: Bench) -> tuple[float, bytes]:
    """Milliseconds from connecting to the last byte, and the text."""
    log = bench.cluster.brokers[1].child.log.read_text()
    port = re.findall(r"/metrics are at http://\S+:(\d+)", log)[0]
    connection = http.client.HTTPConnection(LOOPBACK, int(port), timeout=30)
    started = time.perf_counter()
    connection.request("GET", "/metrics")
    text = connection.getresponse().read()
    took = time.perf_counter() - started
    connection.close()
    if text.count(f'_lag_seconds{{group="{GROUP}"'.encode()) != bench.scaled(TOPICS):
        raise CompareError("a scrape lacks the lag of some topics")
    return took * 1000, text


def _warm_up(bench: Bench) -> None:
    bench.run("create", {"topic": "wide", "topics": bench.scaled(TOPICS)})
    reset = ["group", "reset", GROUP, "--to", "earliest", "--create", "--yes"]
    for index in range(bench.scaled(TOPICS)):
        reset += ["--topic", f"wide-{index}"]
    output_of([bench.method.binary, *reset, "--bootstrap", bench.cluster.bootstrap])
    # By then the records have left the journal, and finding their times has to read files.
    time.sleep(0 if bench.method.quick else 7)


def _live_p99(bench: Bench, times: list[float] | None) -> float:
    """Scrapes meanwhile, if there is a list for the times."""

    def scrape() -> None:
        for _ in range(1 if bench.method.quick else SCRAPES):
            if times is not None:
                times.append(_scrape(bench)[0])
            time.sleep(SCRAPE_SECONDS)

    return bench.live(scrape)["end_to_end_p99_us"]


def _round(bench: Bench) -> Figures:
    first_ms, text = _scrape(bench)
    times: list[float] = []
    pairs = [(_live_p99(bench, None), _live_p99(bench, times)) for _ in range(2)]
    without, during = map(statistics.mean, zip(*pairs, strict=True))
    return {
        "scrape_ms": statistics.median(times),
        "slowest_scrape_ms": max(times),
        "first_scrape_ms": first_ms,
        "live_p99_without_us": without,
        "live_p99_during_us": during,
        "live_p99_growth": during / without,
        "series": sum(not line.startswith(b"#") for line in text.splitlines()),
    }


JOB = Job(
    about="Tailrace alone: /metrics is scraped once a second, with 1,000 topics of 10 partitions"
    " and a group that is behind on all of them. Meanwhile another topic carries 2,000 records a"
    " second, in windows without and with scraping that take turns.",
    rows=(
        ("scrape_ms", "a scrape, median, ms", 1),
        ("slowest_scrape_ms", "the slowest, ms", 1),
        ("first_scrape_ms", "the first, which reads every log, ms", 1),
        ("live_p99_without_us", "live end to end p99 without, µs", 0),
        ("live_p99_during_us", "live end to end p99 with, µs", 0),
        ("live_p99_growth", "with over without", 2),
        ("series", "series", 0),
    ),
    warm_up=_warm_up,
    round=_round,
    settings={"admin.listener": f"{LOOPBACK}:0"},
    is_large=True,
    servers=("tailrace",),
)
