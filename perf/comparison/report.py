"""Medians, spreads and ratios, as JSON and as tables."""

import statistics
from collections.abc import Iterable
from typing import Any

from .failover import SCENARIOS, Outcome
from .host import Figures
from .jobs.job import Job
from .rounds import Measured

Summary = dict[str, Any]
# The first has the headings.
Rows = list[list[str]]

HEADLINE = "records_per_cpu_second"

# "tuned" is Tailrace with a profile, and "guarded" with ACLs.
SERVERS = ("kafka", "tailrace", "tuned", "guarded", "floor")
RATIOS = (("tailrace", "kafka"), ("tuned", "tailrace"), ("guarded", "tailrace"))

# A figure, its label, and the digits after its point.
ROWS = (
    (HEADLINE, "records per CPU-second", 0),
    ("records_per_second", "records per second", 0),
    ("ack_p50_us", "acknowledged p50, µs", 0),
    ("ack_p99_us", "acknowledged p99, µs", 0),
    ("end_to_end_p50_us", "end to end p50, µs", 0),
    ("end_to_end_p99_us", "end to end p99, µs", 0),
    ("end_to_end_p999_us", "end to end p99.9, µs", 0),
    ("broker_cores", "broker CPU, cores", 2),
    ("generator_cores", "generator CPU, cores", 2),
    ("machine_cores", "whole machine CPU, cores", 2),
    ("machine_cpu_us_per_record", "whole machine µs a record", 2),
    ("disk_bytes_written", "disk bytes written", 0),
    ("disk_bytes_per_record", "disk bytes a record", 0),
    ("peak_rss_mib", "peak RSS, MiB", 0),
    ("zookeeper_peak_rss_mib", "of which ZooKeeper's", 0),
    ("idle_rss_mib", "idle RSS, MiB", 0),
    ("start_to_first_write_seconds", "start to first write, s", 3),
)

JIT_SHARE_MAX = 0.05
STOLEN_SHARE_MAX = 0.05
RATE_SHARE_MIN = 0.97
GENERATOR_CORES_MAX = 0.95


def summarise(measured: dict[str, Measured], rate: int | None) -> Summary:
    summary: Summary = {"rate": rate, "notes": []}
    for name, server in measured.items():
        medians = server.medians()
        summary[name] = _of_server(server)
        if medians["retention_deleting"] < 1:
            summary["notes"].append(f"{name}: retention was not deleting")
        if not all(run.get("in_sync", 1) for run in server.rounds):
            summary["notes"].append(f"{name}: a round ended with a replica out of sync")
        if name != "floor":
            summary["notes"] += [f"{name}: {note}" for note in _notes(medians, rate)]
    return summary | {
        "cpu_ratio": _ratio(summary, "tailrace", "kafka", HEADLINE),
        "throughput_ratio": _ratio(summary, "tailrace", "kafka", "records_per_second"),
        "floor_cpu_ratio": _ratio(summary, "floor", "kafka", HEADLINE),
        "share_of_floor": _ratio(summary, "tailrace", "floor", HEADLINE),
    }


def summarise_job(job: Job, measured: dict[str, Measured]) -> Summary:
    summary: Summary = {name: _of_server(server) for name, server in measured.items()}
    ratios = {figure: _ratio(summary, "tailrace", "kafka", figure) for figure, _, _ in job.rows}
    headline = job.rows[0][0]
    return summary | {
        "ratios": ratios,
        "cpu_ratio": ratios[headline] if "cpu" in headline else None,
    }


def _of_server(server: Measured) -> Summary:
    medians = server.medians()
    spread = {
        figure: (max(values) - min(values)) / median if median else 0
        for figure, median in medians.items()
        for values in [[run[figure] for run in server.rounds]]
    }
    return medians | server.once | {"spread": spread, "rounds": server.rounds}


def _notes(figures: Figures, rate: int | None) -> list[str]:
    """Where a measurement fell short of the method."""
    jit = figures["jit_cpu_seconds"] / figures["cpu_seconds"]
    stolen = figures["stolen_cpu_seconds"] / figures["seconds"]
    sustained = figures["records_per_second"] >= RATE_SHARE_MIN * (rate or 0)
    checks = {
        f"the JIT took {jit:.0%} of its CPU; use a longer --warmup": jit > JIT_SHARE_MAX,
        f"the hypervisor took {stolen:.0%} of a core": stolen > STOLEN_SHARE_MAX,
        "it did not sustain the rate": not sustained,
        "the generator's core was full": figures["generator_cores"] > GENERATOR_CORES_MAX,
    }
    return [note for note, applies in checks.items() if applies]


def _ratio(summary: Summary, over: str, under: str, figure: str) -> float | None:
    top, bottom = (summary.get(name, {}).get(figure) for name in (over, under))
    return top / bottom if top is not None and bottom else None


def details(name: str, summary: Summary) -> str:
    if "error" in summary:
        return f"{name}: void"
    table = _table(figure_rows(title(name, summary), summary, ROWS))
    return "\n".join([table, *(f"note: {note}" for note in summary["notes"])])


def job_details(name: str, job: Job, summary: Summary) -> str:
    return f"{name}: void" if "error" in summary else _table(figure_rows(name, summary, job.rows))


def title(name: str, summary: Summary) -> str:
    if "rate" not in summary:
        return name
    rate = summary["rate"]
    return f"{name} at {rate:,} records/s" if rate else f"{name} at the top rate"


def servers_of(summary: Summary) -> list[str]:
    return [server for server in SERVERS if server in summary]


def figure_rows(heading: str, summary: Summary, figures: Iterable[tuple[str, str, int]]) -> Rows:
    servers = servers_of(summary)
    rows = [[heading, *servers, *map("/".join, RATIOS)]]
    for figure, label, digits in figures:
        cells = [_cell(summary[server], figure, digits) for server in servers]
        if any(cells):
            ratios = [_times(_ratio(summary, over, under, figure)) for over, under in RATIOS]
            rows.append([label, *cells, *ratios])
    return _filled(rows)


def headlines(summaries: dict[str, Summary]) -> str:
    return _table(headline_rows(summaries))


def headline_rows(summaries: dict[str, Summary]) -> Rows:
    rows = [["records per CPU-second", "kafka", "tailrace", "ratio", "throughput", "of floor"]]
    for name, summary in summaries.items():
        cells = [_cell(summary.get(server, {}), HEADLINE, 0) for server in ("kafka", "tailrace")]
        ratios = [summary.get(key) for key in ("cpu_ratio", "throughput_ratio", "share_of_floor")]
        label = f"{name} (void)" if "error" in summary else name
        rows.append([label, *cells, *map(_times, ratios)])
    return _filled(rows)


def summarise_failover(outcome: Outcome, rate: int) -> Summary:
    summary: Summary = {"rate": rate}
    for name, rounds in outcome.rounds.items():
        pauses = [run["pause_ms"] for run in rounds]
        summary[name] = {
            "longest_pause_ms": max(pauses),
            "median_pause_ms": statistics.median(pauses),
            "rounds": rounds,
        }
    if outcome.errors:
        return summary | {"pause_ratio": None, "error": "\n".join(outcome.errors)}
    return summary | {"pause_ratio": _ratio(summary, "tailrace", "kafka", "longest_pause_ms")}


def pauses(summaries: dict[str, Summary]) -> str:
    return _table(pause_rows(summaries))


def pause_rows(summaries: dict[str, Summary]) -> Rows:
    def cell(server: Summary | None) -> str:
        if not server:
            return ""
        each = ", ".join(f"{run['pause_ms']:.0f}" for run in server["rounds"])
        return f"{server['longest_pause_ms']:.0f} ({each})" if len(server["rounds"]) > 1 else each

    rows = [["longest pause in writes, ms", "kafka", "tailrace", "tailrace/kafka"]]
    for scenario, summary in summaries.items():
        label = SCENARIOS[scenario] + (" (void)" if "error" in summary else "")
        cells = [cell(summary.get(server)) for server in ("kafka", "tailrace")]
        rows.append([label, *cells, _times(summary["pause_ratio"])])
    return _filled(rows)


def _cell(server: Summary, figure: str, digits: int) -> str:
    if figure not in server:
        return ""
    varies = len(server["rounds"]) > 1 and figure in server["spread"]
    spread = f" ({server['spread'][figure]:.0%})" if varies else ""
    return f"{server[figure]:,.{digits}f}{spread}"


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _filled(rows: Rows) -> Rows:
    """Leaves out the columns that hold only a heading."""
    columns = [cells for cells in zip(*rows, strict=True) if any(cells[1:]) or len(cells) == 1]
    return [list(row) for row in zip(*columns, strict=True)]


def _table(rows: Rows) -> str:
    labels, *others = zip(*rows, strict=True)
    columns = [[label.ljust(max(map(len, labels))) for label in labels]]
    columns += [[cell.rjust(max(map(len, cells))) for cell in cells] for cells in others]
    return "\n".join("   ".join(row).rstrip() for row in zip(*columns, strict=True))
