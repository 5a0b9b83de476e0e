"""The command line: options, builds, the loop over workloads, and cleaning up."""

import argparse
import json
import math
import os
import resource
import shlex
import signal
import sys
import textwrap
from pathlib import Path
from typing import Literal

from . import acls, failover, html, report
from .host import ROOT, CompareError, output_of, progress, scratch_in
from .java_driver import can_drive
from .jobs import JOBS
from .jobs.job import QUICK_DIVISOR, Job
from .rounds import Comparison, Method
from .workload import DEFAULTS, Workload, load_all

DESCRIPTION = """\
Measures Tailrace beside Apache Kafka. Needs Linux, two CPUs, Cargo, Java 17, Maven and kcat.

For each workload, both brokers start on empty directories and one core, with the generator on
another. Each is warmed up, so that Kafka's JIT is done and retention deletes. Then they take the
load in turn, A B A B A B, while the other idles. A lost record or an error voids the workload.

Tables give the median of the rounds and, in brackets, their range as a share of it. The headline
is records per CPU-second of the broker's process: all its threads, io_uring's workers included.
Disk bytes and machine CPU cover the whole machine, so keep it otherwise quiet. Latency at the top
rate is mostly queueing; use --rate. Notes say where a run fell short of the method.

With brokers=3, all servers share the brokers' core, and CPU and RSS are their sums. Tailrace has
one ZooKeeper, which counts, and Kafka one controller. Kafka's warm-up is three times as long.

--failover measures the longest that a partition waits for an acknowledgement: with no failure,
after kill -9 of a leader that is not the controller, after kill -9 of the controller, and in a
rolling restart that waits for full ISRs. Each round starts three brokers with 1,000 partitions, at
2,000 records a second and always --unpinned. Both keep their default timeouts, and Kafka has three
controllers. Between scenarios, leaders are spread evenly and Kafka gets a quarter of its warm-up
again. The table gives the longest pause of all rounds and, in brackets, that of each. Read each
against the pause with no failure, which is queueing. A lost record or a write that fails for good
voids the scenario and ends the round. A partition gets a record every 500 ms, so a short pause of
only a few can go unseen; --only tailrace --rate 20000 makes that 50 ms.

Data stays under 10 GiB and is deleted at the end. The exit status is 1 if anything was void."""

KEYS = textwrap.fill(", ".join(f"{key}={json.dumps(value)}" for key, value in DEFAULTS.items()), 96)

ABOUT_JOBS = "\n".join(
    textwrap.fill(job.about, 98, initial_indent=f"  {name:<14}", subsequent_indent=" " * 16)
    for name, job in JOBS.items()
)

EPILOG = f"""\
A job is named like a workload, and runs only when it is named. Each has one broker:

{ABOUT_JOBS}

compaction, partitions and quota start a new broker for each round, and take one round unless
--rounds says otherwise. --quick divides each job's size by {QUICK_DIVISOR}, which only shows
that it works.

A workload is a TOML file. Its keys and their defaults:

{textwrap.indent(KEYS, "  ")}

They are the options of `tailrace bench` (docs/bench.md), but for three. brokers is 1, or 3 for
three replicas and min.insync.replicas=2. flush-messages is the topics' flush.messages. retained-mib
is what retention keeps on each broker over all partitions; where that is under 2 MiB a partition,
nothing is deleted and the runs end early to stay within it. Kafka's settings are in perf/kafka."""

# Rounds, then seconds of Kafka's warm-up, of load before each window, and of the window.
FULL = (3, 30.0, 2.0, 5.0)
QUICK = (1, 15.0, 1.0, 4.0)
ROUNDS_MAX = 100
SECONDS_MAX = 3600
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="perf/compare",
        description=DESCRIPTION,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help="a job, a name in perf/workloads, or a path (all there)",
    )
    add("--list", action="store_true", help="print each workload's generator options and stop")
    add("--json", action="store_true", help="print an object keyed by workload, with cpu_ratio")
    add("--html", type=Path, metavar="FILE", help="also write a report with charts")
    about = "compare Tailrace's defaults with this file of settings, and leave Kafka out"
    add("--profile", type=Path, metavar="FILE", help=about)
    about = f"compare Tailrace's defaults with an authorizer and {acls.COUNT:,} ACLs, likewise"
    add("--acls", action="store_true", help=about)
    add("--failover", action="store_true", help="measure pauses; --json is keyed by scenario")
    add("--quick", action="store_true", help="one short round, which understates Kafka")
    add("--rounds", type=_rounds, metavar="N", help=f"runs of each broker ({FULL[0]})")
    add(
        "--warmup",
        type=_seconds,
        metavar="S",
        help=f"others may need less than Kafka ({FULL[1]:g})",
    )
    add("--duration", type=_seconds, metavar="S", help=f"each measured window ({FULL[3]:g})")
    add("--only", choices=("kafka", "tailrace"), help="run one broker")
    add("--unpinned", action="store_true", help="all share two cores, so Tailrace has two shards")
    add("--rate", type=_rate, metavar="N|half", help="records a second, or half of Kafka's top")
    for name in ("kafka", "tailrace"):
        about = f"a setting of {name.title()}'s; repeatable"
        add(f"--{name}-set", type=_setting, action="append", default=[], metavar="K=V", help=about)
    add("--floor", action="store_true", help="also run benches/floor on one broker's requests")
    about = "java: Kafka's ProducerPerformance and ConsumerPerformance, without latencies (bench)"
    add("--driver", choices=("bench", "java"), default="bench", help=about)
    add("--binary", type=_program, metavar="PATH", help="this tailrace, not a new release build")
    add("--floor-binary", type=_program, metavar="PATH", help="likewise; implies --floor")
    add("--dir", type=Path, default=ROOT / "target", help="where the data goes (target)")
    return parser


def _rounds(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= ROUNDS_MAX:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to {ROUNDS_MAX}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= SECONDS_MAX:
        raise argparse.ArgumentTypeError(f"expected seconds, above 0 and up to {SECONDS_MAX}")
    return seconds


def _rate(text: str) -> int | Literal["half"]:
    if text == "half":
        return "half"
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("expected a whole number above 0, or half")
    return int(text)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key, value


def _program(text: str) -> Path:
    if not Path(text).is_file() or not os.access(text, os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(text).resolve()


def _workloads(args: argparse.Namespace) -> dict[str, Workload]:
    if args.failover:
        floor = args.floor or args.floor_binary
        if args.workloads or floor or args.driver == "java" or args.rate == "half":
            raise CompareError(
                "--failover takes no workload, --floor, --driver java or --rate half"
            )
        return {"failover": failover.WORKLOAD}
    files = [name for name in args.workloads if name not in JOBS]
    if files != args.workloads and (
        args.floor or args.floor_binary or args.rate or args.driver == "java"
    ):
        raise CompareError("a job does not go with --floor, --rate or --driver java")
    workloads = load_all(files) if files or not args.workloads else {}
    if args.driver == "java":
        unfit = [name for name, workload in workloads.items() if not can_drive(workload)]
        if unfit and args.workloads:
            limit = "one producer, one topic, one group and full batches without keys"
            raise CompareError(f"--driver java cannot run {', '.join(unfit)}: it takes {limit}")
        return {name: workload for name, workload in workloads.items() if name not in unfit}
    return workloads


def _method(args: argparse.Namespace) -> Method:
    cpus = sorted(os.sched_getaffinity(0))[:2]
    floor = args.floor or args.floor_binary
    if len(cpus) < 2:
        raise CompareError("this process may use one CPU, and needs two")
    if floor and (args.unpinned or args.rate or args.driver == "java"):
        raise CompareError("--floor does not go with --unpinned, --rate or --driver java")
    if args.rate == "half" and args.only == "tailrace":
        raise CompareError("--rate half needs Kafka to run; give the rate as a number")
    settings = {"kafka": dict(args.kafka_set), "tailrace": dict(args.tailrace_set)}
    settings = {name: given for name, given in settings.items() if args.only in (None, name)}
    if args.profile or args.acls:
        if args.failover or args.only or args.rate == "half" or JOBS.keys() & args.workloads:
            raise CompareError(
                "--profile and --acls do not go with a job, --failover, --only or --rate half"
            )
        own = settings["tailrace"]
        settings = {"tailrace": own}
        if args.profile:
            settings["tuned"] = own
        if args.acls:
            settings["guarded"] = acls.SETTINGS | own
    rounds, warmup, lead_in, seconds = QUICK if args.quick else FULL
    return Method(
        binary=args.binary or _build("tailrace", ["build", "--release", "--bin"]),
        floor_binary=args.floor_binary
        or (_build("floor", ["bench", "--no-run", "--bench"]) if floor else None),
        settings=settings,
        profile=args.profile and args.profile.resolve(strict=True),
        cpus=cpus,
        # On one core, a JVM that starts would starve the two that must carry on.
        pinned=not (args.unpinned or args.failover),
        java_driver=args.driver == "java",
        quick=args.quick,
        rounds=args.rounds or rounds,
        large_rounds=args.rounds or 1,
        warmup=args.warmup or warmup,
        lead_in=lead_in,
        seconds=args.duration or seconds,
        rate=args.rate,
    )


def _build(target: str, words: list[str]) -> Path:
    output = output_of(["cargo", *words, target, "--message-format=json-render-diagnostics"])
    built = [
        message for message in map(json.loads, output.splitlines()) if message.get("executable")
    ]
    return next(Path(item["executable"]) for item in built if item["target"]["name"] == target)


def _measure(method: Method, workload: Workload, root: Path) -> report.Summary:
    try:
        with scratch_in(root) as scratch:
            comparison = Comparison(method, workload, scratch)
            comparison.measure_brokers()
        # The floor neither replicates nor encrypts.
        if method.floor_binary and workload.brokers == 1 and not workload.tls:
            comparison.measure_floor(method.floor_binary, root)
    except CompareError as error:
        return _void(error)
    return report.summarise(comparison.measured, comparison.round.rate)


def _measure_job(method: Method, job: Job, root: Path) -> report.Summary:
    try:
        return report.summarise_job(job, job.measure(method, root))
    except CompareError as error:
        return _void(error)


def _void(error: CompareError) -> report.Summary:
    progress(f"  void: {error}")
    return {"cpu_ratio": None, "error": str(error)}


def _compare(args: argparse.Namespace) -> int:
    workloads = _workloads(args)
    jobs = {name: JOBS[name] for name in args.workloads if name in JOBS}
    if args.list:
        for name, job in jobs.items():
            print(f"{name}: {job.about}")
        for name, workload in workloads.items():
            print(f"{name}:", *workload.topic_flags(), *workload.load_flags())
        return 0
    method = _method(args)
    if args.html:
        # A bad path must not waste the run.
        args.html.touch()
    files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    os.sched_setaffinity(0, method.generator_cpus)
    args.dir.mkdir(parents=True, exist_ok=True)
    summaries = {}
    with scratch_in(args.dir.resolve()) as root:
        if args.failover:
            rate = args.rate or failover.RATE
            for name, outcome in failover.measure(method, rate, root).items():
                summaries[name] = report.summarise_failover(outcome, rate)
        else:
            for name, workload in workloads.items():
                progress(name)
                summaries[name] = _measure(method, workload, root)
                if not args.json:
                    print(report.details(name, summaries[name]), end="\n\n", flush=True)
            for name, job in jobs.items():
                progress(name)
                summaries[name] = _measure_job(method, job, root)
                if not args.json:
                    print(report.job_details(name, job, summaries[name]), end="\n\n", flush=True)
    if args.json:
        print(json.dumps(summaries, indent=2))
    elif args.failover:
        print(report.pauses(summaries))
    elif workloads:
        print(report.headlines({name: summaries[name] for name in workloads}))
    if args.html:
        html.write(summaries, shlex.join(["perf/compare", *sys.argv[1:]]), method.binary, args.html)
    return int(any("error" in summary for summary in summaries.values()))


def _stop(number: int, _frame: object) -> None:
    """Unwinds once. A second signal would cut the cleaning up short."""
    for stop in STOPS:
        signal.signal(stop, signal.SIG_IGN)
    raise SystemExit(128 + number)


def main() -> int:
    args = _parser().parse_intermixed_args()
    for stop in STOPS:
        signal.signal(stop, _stop)
    try:
        return _compare(args)
    except (CompareError, OSError) as error:
        progress(f"perf/compare: {error}")
        return 2
