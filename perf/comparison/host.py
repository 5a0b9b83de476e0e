"""Child processes, and what Linux counts about them and about the machine."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PERF = Path(__file__).resolve().parent.parent
ROOT = PERF.parent
MIB = 1 << 20

Command = Sequence[object]
Cpus = Sequence[int]
Figures = dict[str, float]


class CompareError(Exception):
    """Something that the user is told, with no traceback."""


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Child:
    """A running process. Its stderr goes to `log`."""

    name: str
    process: subprocess.Popen[str]
    log: Path

    def lines(self) -> Iterator[str]:
        assert self.process.stdout
        return iter(self.process.stdout)

    def close_input(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def log_text(self) -> str:
        return self.log.read_text(errors="replace")

    def failure(self, what: str) -> CompareError:
        tail = self.log_text().splitlines()[-15:]
        return CompareError("\n    ".join([f"{self.name} {what}", *tail]))

    def require_running(self) -> None:
        if self.process.poll() is not None:
            raise self.failure(f"stopped with status {self.process.returncode}")

    def require_success(self) -> None:
        if self.process.wait() != 0:
            raise self.failure(f"failed with status {self.process.returncode}")

    def cpu_seconds(self) -> float:
        """Over every thread that it ever had, io_uring's workers included."""
        self.require_running()
        # The clock that clock_getcpuclockid(3) names, which Python does not wrap.
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def memory_mib(self, field: str) -> float:
        self.require_running()
        return _counter(Path(f"/proc/{self.process.pid}/status"), f"{field}:") / 1024


@contextmanager
def spawn(name: str, command: Command, cpus: Cpus, scratch: Path) -> Iterator[Child]:
    """Runs a command on `cpus` until the block ends, or this process does."""
    log = scratch / f"{name.replace(' ', '-')}.log"
    confined = ["setpriv", "--pdeathsig", "KILL", "taskset", "-c", ",".join(map(str, cpus))]
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            [*confined, *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield Child(name, process, log)
        finally:
            process.kill()
            process.wait()


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """A directory that is deleted when the block ends."""
    with tempfile.TemporaryDirectory(prefix="compare-", dir=parent) as name:
        try:
            yield Path(name)
        finally:
            # Freeing a file may wait for the disk, and 10,000 partitions have many files.
            with ThreadPoolExecutor(32) as pool:
                for partition in list(Path(name).glob("*/*")):
                    pool.submit(shutil.rmtree, partition, ignore_errors=True)


def output_of(command: Command) -> str:
    """Runs a build step, whose stderr the user sees."""
    words = list(map(str, command))
    done = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise CompareError(f"`{' '.join(words)}` failed with status {done.returncode}")
    return done.stdout


def flags(values: dict[str, object]) -> list[str]:
    """`--name value`, with True as a bare flag, and False and None left out."""
    words = []
    for name, value in values.items():
        if value is not None and value is not False:
            words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    return words


def machine_counters() -> Figures:
    user, nice, system, _idle, _iowait, irq, softirq, steal = map(
        int, Path("/proc/stat").read_text().split()[1:9]
    )
    ticks = os.sysconf("SC_CLK_TCK")
    return {
        "seconds": time.monotonic(),
        "machine_cpu_seconds": (user + nice + system + irq + softirq) / ticks,
        "stolen_cpu_seconds": steal / ticks,
        "disk_bytes_written": _counter(Path("/proc/vmstat"), "pgpgout") * 1024,
    }


def bytes_on_disk(directory: Path) -> int:
    # du reports files that retention deletes under it, and still prints the total.
    done = subprocess.run(["du", "-sk", directory], capture_output=True, text=True, check=False)
    return int(done.stdout.split()[0]) * 1024


def _counter(path: Path, name: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(name) + 1])
