"""How long `tailrace produce` and `consume` take over a large file, beside kcat."""

import filecmp
import random
import shutil
import subprocess
import time
from pathlib import Path

from ..host import MIB, Command, CompareError, Figures, output_of
from .job import Bench, Job

# The bytes of a line, and how many lines its file has.
SHAPES = {"short": (50, 2_000_000), "long": (10_000, 25_000)}
WARMUP_DIVISOR = 10
TOOLS = ("tailrace", "kcat")
SECONDS_MAX = 120

# kcat gets the same promise, and queues and batches that are large enough not to hold it back.
KCAT_PRODUCER = (
    "enable.idempotence=true",
    "batch.num.messages=100000",
    "queue.buffering.max.messages=2000000",
)
KCAT_CONSUMER = ("queued.min.messages=10000000", "queued.max.messages.kbytes=1048576")


def _write_lines(path: Path, size: int, count: int) -> None:
    generator = random.Random(size)
    with path.open("w") as file:
        per_block = MIB // size
        for done in range(0, count, per_block):
            text = generator.randbytes(min(per_block, count - done) * size // 2).hex()
            file.writelines(f"{text[at + 1 : at + size]}\n" for at in range(0, len(text), size))


def _timed(bench: Bench, command: Command, output: Path) -> float:
    cpus = ",".join(map(str, bench.method.generator_cpus))
    words = ["timeout", str(SECONDS_MAX), "taskset", "-c", cpus, *map(str, command)]
    with output.open("wb") as stdout:
        started = time.monotonic()
        done = subprocess.run(words, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)
        seconds = time.monotonic() - started
    if done.returncode != 0:
        raise CompareError(f"{command[0]} failed with status {done.returncode}: {done.stderr}")
    return seconds


def _round_trip(bench: Bench, tool: str, source: Path, lines: int) -> tuple[float, float]:
    """The seconds that producing took, and consuming."""
    binary, address = bench.method.binary, bench.cluster.bootstrap
    topic, copy = f"{tool}-{time.monotonic_ns()}", source.with_suffix(".copy")
    produce: Command = [binary, "produce", topic, source, "-b", address]
    consume: Command = [binary, "consume", topic, "--count", lines, "-b", address]
    if tool == "kcat":
        kcat = ["kcat", "-q", "-b", address, "-t", topic]
        produce = [*kcat, "-P", *(f"-X{it}" for it in KCAT_PRODUCER), "-l", source]
        consume = [*kcat, "-C", *(f"-X{it}" for it in KCAT_CONSUMER), "-c", lines]
    output_of([binary, "topic", "create", topic, "--partitions", 1, "-b", address])
    seconds = _timed(bench, produce, copy), _timed(bench, consume, copy)
    if not filecmp.cmp(source, copy, shallow=False):
        raise CompareError(f"{tool} read back something other than it was given")
    copy.unlink()
    output_of([binary, "topic", "delete", topic, "--yes", "-b", address])
    return seconds


def _measure(bench: Bench, divisor: int) -> Figures:
    figures = {}
    for shape, (size, count) in SHAPES.items():
        lines = bench.scaled(count) // divisor
        source = bench.generator.scratch / f"{shape}-{lines}.txt"
        if not source.exists():
            _write_lines(source, size, lines)
            bench.sync()
        for tool in TOOLS:
            seconds = _round_trip(bench, tool, source, lines)
            for way, taken in zip(("produce", "consume"), seconds, strict=True):
                figures[f"{way}_{shape}_{tool}_seconds"] = taken
    speedups = [
        figures[name.replace("tailrace", "kcat")] / taken
        for name, taken in figures.items()
        if "tailrace" in name
    ]
    return figures | {"least_speedup": min(speedups)}


def _warm_up(bench: Bench) -> None:
    if not shutil.which("kcat"):
        raise CompareError("this job needs kcat")
    _measure(bench, WARMUP_DIVISOR)


JOB = Job(
    about="`tailrace produce` and `consume`, and then kcat, move a file of 2 million 50-byte lines"
    " and one of 25,000 10-kB lines through one partition. Each copy is compared with its file.",
    rows=(
        ("least_speedup", "kcat's time over ours, at worst", 2),
        *(
            (f"{way}_{shape}_{tool}_seconds", f"{way} {shape} lines with {tool}, s", 3)
            for way in ("produce", "consume")
            for shape in SHAPES
            for tool in TOOLS
        ),
    ),
    warm_up=_warm_up,
    round=lambda bench: _measure(bench, 1),
    settings={},
)
