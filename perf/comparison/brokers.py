"""Starting Kafka and Tailrace on an empty directory, and watching them run."""

import functools
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .host import PERF, Child, Command, Cpus, Figures, machine_counters, output_of, spawn

LOOPBACK = "127.0.0.1"
START_SECONDS_MAX = 120
CLUSTER_ID = "dGFpbHJhY2UtY29tcGFyZQ"


@dataclass(frozen=True)
class Broker:
    child: Child
    port: int
    data: Path
    cpus: Cpus
    started_at: float

    @property
    def name(self) -> str:
        return self.child.name

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    def await_port(self) -> None:
        while time.monotonic() < self.started_at + START_SECONDS_MAX:
            self.child.require_running()
            with suppress(ConnectionRefusedError), socket.create_connection((LOOPBACK, self.port)):
                return
            time.sleep(0.002)
        raise self.child.failure(f"did not listen within {START_SECONDS_MAX} s")

    def counters(self) -> Figures:
        """Running totals. A window's figures are the difference of two."""
        cpu_seconds = self.child.cpu_seconds()
        jit_ns = sum(int((task / "schedstat").read_text().split()[0]) for task in self._compilers())
        return {"cpu_seconds": cpu_seconds, "jit_cpu_seconds": jit_ns / 1e9} | machine_counters()

    def has_deleted(self, topic: str) -> bool:
        """Whether retention has taken a segment of the topic's first partition."""
        oldest = min(self.data.glob(f"{topic}-0/*.log"), default=None)
        return oldest is not None and int(oldest.stem) > 0

    @contextmanager
    def compiling_on(self, cpus: Cpus) -> Iterator[None]:
        """Lends a JVM's compiler other cores. On a saturated one it would take minutes."""
        compilers = [int(task.name) for task in self._compilers()]
        for thread in compilers:
            os.sched_setaffinity(thread, cpus)
        yield
        for thread in compilers:
            os.sched_setaffinity(thread, self.cpus)

    def _compilers(self) -> list[Path]:
        found = []
        for task in Path(f"/proc/{self.child.process.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if "CompilerThre" in (task / "comm").read_text():
                    found.append(task)
        return found


@functools.cache
def java() -> list[str]:
    """The start of a command that runs one of Kafka's classes."""
    classpath = output_of([PERF / "kafka/classpath"]).strip()
    return ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath]


@contextmanager
def kafka(settings: dict[str, str], cpus: Cpus, scratch: Path) -> Iterator[Broker]:
    port, controller_port = _free_ports(2)
    controller = f"{LOOPBACK}:{controller_port}"
    placement = {
        "listeners": f"PLAINTEXT://{LOOPBACK}:{port},CONTROLLER://{controller}",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": str(scratch / "kafka"),
    }
    lines = [f"{key}={value}" for key, value in (settings | placement).items()]
    config = scratch / "server.properties"
    config.write_text("\n".join([(PERF / "kafka/server.properties").read_text(), *lines, ""]))

    storage_tool = [*java(), "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool"]
    command = [*storage_tool, "format", "--cluster-id", CLUSTER_ID, "--config", config]
    with spawn("StorageTool", command, cpus, scratch) as formatter:
        formatter.require_success()
    command = [*java(), f"@{PERF / 'kafka/jvm.options'}", "kafka.Kafka", config]
    with _start("kafka", command, port, cpus, scratch) as broker:
        yield broker


@contextmanager
def tailrace(binary: Path, settings: dict[str, str], cpus: Cpus, scratch: Path) -> Iterator[Broker]:
    (port,) = _free_ports(1)
    placement = {"listeners": f"PLAINTEXT://{LOOPBACK}:{port}", "log.dirs": scratch / "tailrace"}
    command = [binary, "serve"]
    for key, value in (settings | placement).items():
        command += ["--set", f"{key}={value}"]
    with _start("tailrace", command, port, cpus, scratch) as broker:
        yield broker


@contextmanager
def _start(name: str, command: Command, port: int, cpus: Cpus, scratch: Path) -> Iterator[Broker]:
    started_at = time.monotonic()
    with spawn(name, command, cpus, scratch) as child:
        broker = Broker(child, port, scratch / name, cpus, started_at)
        broker.await_port()
        yield broker


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]
