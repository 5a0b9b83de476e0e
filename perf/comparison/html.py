"""The comparison as one HTML page with charts, which `tailrace bench render` draws."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import report
from .failover import SCENARIOS
from .host import CompareError
from .jobs import JOBS
from .report import Summary

Json = dict[str, Any]

RANKS = {"p50": "p50", "p90": "p90", "p99": "p99", "p999": "p99.9", "max": "max"}
LATENCIES = {"end_to_end": "End to end", "ack": "Acknowledged"}


def write(summaries: dict[str, Summary], command: str, binary: Path, path: Path) -> None:
    """The summaries are of workloads and jobs, or else of failover's scenarios."""
    if summaries.keys() <= SCENARIOS.keys():
        sections = [_pauses(summaries)]
    else:
        loads = {name: summary for name, summary in summaries.items() if name not in JOBS}
        sections = [_headlines(loads)] if len(loads) > 1 else []
        sections += [_section(name, summary) for name, summary in summaries.items()]
    sections[0]["notes"] = [command, *sections[0].get("notes", [])]
    page = json.dumps({"title": "Tailrace comparison", "sections": sections})
    render: list[str | Path] = [binary, "bench", "render", "--html", path]
    done = subprocess.run(render, input=page, text=True, stderr=subprocess.PIPE, check=False)
    if done.returncode:
        raise CompareError(done.stderr.strip())


def _chart(title: str, kind: str, labels: Iterable[str], series: Json) -> list[Json]:
    """No chart if it would be empty."""
    named = [{"name": name, "values": values} for name, values in series.items() if values]
    return [{"title": title, "kind": kind, "labels": [*labels], "series": named}] * bool(named)


def _headlines(summaries: dict[str, Summary]) -> Json:
    ratios = {name: it["cpu_ratio"] for name, it in summaries.items() if it["cpu_ratio"]}
    series = {"kafka": [1] * len(ratios), "tailrace": [*ratios.values()]}
    return {
        "title": "All workloads",
        "charts": _chart("Records per CPU-second, times Kafka's", "bars", ratios, series),
        "table": report.headline_rows(summaries),
    }


def _section(name: str, summary: Summary) -> Json:
    if "error" in summary:
        return {"title": f"{name}: void", "notes": [summary["error"]]}
    servers = {server: summary[server] for server in report.servers_of(summary)}
    rows = JOBS[name].rows if name in JOBS else report.ROWS
    charts = []
    for figure, label, _ in rows[:2]:
        series = {
            server: [run[figure] for run in its["rounds"] if figure in run]
            for server, its in servers.items()
        }
        rounds = [f"round {number + 1}" for number in range(max(map(len, series.values())))]
        charts += _chart(label[0].upper() + label[1:], "bars", rounds, series)
    for latency, label in LATENCIES.items():
        keys = [f"{latency}_{rank}_us" for rank in RANKS]
        series = {
            server: [its[key] / 1000 for key in keys]
            for server, its in servers.items()
            if all(key in its for key in keys)
        }
        charts += _chart(f"{label}, ms by percentile", "log_lines", RANKS.values(), series)
    return {
        "title": name,
        "notes": [JOBS[name].about] if name in JOBS else summary["notes"],
        "charts": charts,
        "table": report.figure_rows(report.title(name, summary), summary, rows),
    }


def _pauses(summaries: dict[str, Summary]) -> Json:
    whole = {name: it for name, it in summaries.items() if "error" not in it}
    series = {
        server: [it[server]["longest_pause_ms"] for it in whole.values() if server in it]
        for server in report.SERVERS
    }
    return {
        "title": "Failover",
        "charts": _chart("Longest pause in writes, ms", "log_lines", whole, series),
        "table": report.pause_rows(summaries),
    }
