"""A producer and a consumer that ask for more than their quotas, and a client beside them."""

import time
from concurrent.futures import ThreadPoolExecutor

from .. import brokers
from ..host import MIB, Figures, output_of
from .job import Bench, Job

RATE = 10 * MIB
SECONDS = 10
CONNECTIONS = 4
CALM_SECONDS = 3

RECORD_BYTES = 1024
# Kafka lets a new client take 10 seconds of its quota at once.
BACKLOG_RECORDS = 400_000

# By client id.
QUOTAS = {"held-producer": "producer_byte_rate", "held-consumer": "consumer_byte_rate"}


def _warm_up(bench: Bench) -> None:
    for client_id, key in QUOTAS.items():
        (bench.generator.scratch / client_id).write_text(f"client.id={client_id}\n")
        tool = [*brokers.java(), brokers.BRIEFLY, "org.apache.kafka.tools.ConfigCommand", "--alter"]
        tool += ["--bootstrap-server", bench.cluster.bootstrap, "--client", client_id]
        output_of([*tool, "--add-config", f"{key}={bench.scaled(RATE)}"])
    bench.run("produce", {"topic": "backlog", "records": bench.scaled(BACKLOG_RECORDS)})


def _round(bench: Bench) -> Figures:
    held: dict[str, Figures] = {}

    def run(mode: str, client_id: str, options: dict[str, object], is_held: bool) -> None:
        file, rate = bench.generator.scratch / client_id, bench.scaled(RATE) // RECORD_BYTES
        pace: dict[str, object] = {"command-config": file} if is_held else {"rate": rate}
        held[mode] = bench.run(mode, options | pace | {"warmup": 0, "duration": SECONDS})

    def press(is_held: bool) -> None:
        producing: dict[str, object] = {"producers": CONNECTIONS}
        with ThreadPoolExecutor() as pool:
            producer = pool.submit(run, "produce", "held-producer", producing, is_held)
            run("consume", "held-consumer", {"topic": "backlog", "consumers": CONNECTIONS}, is_held)
            producer.result()

    before = bench.live(lambda: time.sleep(CALM_SECONDS))
    polite = bench.live(lambda: press(is_held=False))
    during = bench.live(lambda: press(is_held=True))
    rates = {mode: figures["bytes_per_second"] for mode, figures in held.items()}
    return {
        "producer_share": rates["produce"] / bench.scaled(RATE),
        "consumer_share": rates["consume"] / bench.scaled(RATE),
        "producer_mib_per_second": rates["produce"] / MIB,
        "consumer_mib_per_second": rates["consume"] / MIB,
        "live_p99_before_us": before["end_to_end_p99_us"],
        "live_p99_polite_us": polite["end_to_end_p99_us"],
        "live_p99_during_us": during["end_to_end_p99_us"],
    }


JOB = Job(
    about="Two clients with four connections each produce and consume as fast as they may for 10"
    " seconds, under quotas of 10 MiB a second. Meanwhile a client with no quota carries 2,000"
    " records a second. For comparison, the two first keep to that rate by themselves.",
    rows=(
        ("producer_share", "producer's rate over its quota", 2),
        ("consumer_share", "consumer's rate over its quota", 2),
        ("producer_mib_per_second", "produced, MiB/s", 2),
        ("consumer_mib_per_second", "consumed, MiB/s", 2),
        ("live_p99_before_us", "other client's p99 before, µs", 0),
        ("live_p99_polite_us", "beside clients that pace themselves, µs", 0),
        ("live_p99_during_us", "beside clients that are held, µs", 0),
    ),
    warm_up=_warm_up,
    round=_round,
    settings={},
    is_large=True,
)
