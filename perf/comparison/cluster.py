"""Running servers, one by one and as the cluster that a measurement treats as a whole."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .host import Child, Command, CompareError, Cpus, Figures, machine_counters, spawn

LOOPBACK = "127.0.0.1"
WAIT_SECONDS_MAX = 120

# Each look costs a broker some CPU, which may be in a measured window.
LOOK_SECONDS = 0.2


class Server:
    """A broker or ZooKeeper, which can be stopped and started again on the same port and data."""

    child: Child

    def __init__(self, data: Path, command: Command, port: int, cpus: Cpus) -> None:
        self.data = data
        self.command = command
        self.port = port
        self.cpus = cpus
        self._running = ExitStack()

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    def start(self) -> None:
        process = spawn(self.data.name, self.command, self.cpus, self.data.parent)
        self.child = self._running.enter_context(process)

    def await_port(self) -> None:
        deadline = time.monotonic() + WAIT_SECONDS_MAX
        while time.monotonic() < deadline:
            self.child.require_running()
            with suppress(ConnectionRefusedError), socket.create_connection((LOOPBACK, self.port)):
                return
            time.sleep(0.002)
        raise self.child.failure(f"did not listen within {WAIT_SECONDS_MAX} s")

    def kill(self) -> None:
        self._running.close()

    def terminate(self) -> None:
        self.child.process.terminate()
        try:
            status = self.child.process.wait(WAIT_SECONDS_MAX)
        except subprocess.TimeoutExpired:
            raise self.child.failure(f"outlived SIGTERM by {WAIT_SECONDS_MAX} s") from None
        # A JVM reports the signal even after a clean stop.
        if status != 128 + signal.SIGTERM:
            self.child.require_success()
        self._running.close()

    def has_deleted(self, topic: str) -> bool:
        """Whether retention has taken a segment of the topic's first partition."""
        oldest = min(self.data.glob(f"{topic}-0/*.log"), default=None)
        return oldest is not None and int(oldest.stem) > 0

    def compilers(self) -> list[Path]:
        """The JIT's threads, in /proc."""
        found = []
        for task in Path(f"/proc/{self.child.process.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if "CompilerThre" in (task / "comm").read_text():
                    found.append(task)
        return found


@dataclass(frozen=True)
class Partition:
    leader: int
    preferred_leader: int
    in_sync: set[int]


@dataclass(frozen=True)
class View:
    """What one broker tells clients about the cluster."""

    brokers: set[int]
    controller: int
    partitions: list[Partition]


@dataclass(frozen=True)
class Cluster:
    """One broker or several, by id, and ZooKeeper if they need it."""

    name: str
    brokers: dict[int, Server]
    zookeeper: Server | None
    started_at: float

    @property
    def servers(self) -> list[Server]:
        return [*self.brokers.values(), *filter(None, [self.zookeeper])]

    @property
    def bootstrap(self) -> str:
        return ",".join(broker.address for broker in self.brokers.values())

    def counters(self) -> Figures:
        """Running totals over all servers. A window's figures are the difference of two."""
        cpu_seconds = sum(server.child.cpu_seconds() for server in self.servers)
        tasks = [task for server in self.servers for task in server.compilers()]
        jit_ns = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)
        return {"cpu_seconds": cpu_seconds, "jit_cpu_seconds": jit_ns / 1e9} | machine_counters()

    def memory_mib(self, field: str) -> float:
        return sum(server.child.memory_mib(field) for server in self.servers)

    def require_running(self, but: int | None = None) -> None:
        for server in self.servers:
            if but is None or server is not self.brokers[but]:
                server.child.require_running()

    def has_deleted(self, topic: str) -> bool:
        return all(broker.has_deleted(topic) for broker in self.brokers.values())

    @contextmanager
    def compiling_on(self, cpus: Cpus) -> Iterator[None]:
        """Lends each JVM's compiler other cores. On a saturated one it would take minutes."""
        threads = {int(task.name): server for server in self.servers for task in server.compilers()}
        for thread in threads:
            os.sched_setaffinity(thread, cpus)
        yield
        for thread, server in threads.items():
            os.sched_setaffinity(thread, server.cpus)

    def await_view(self, what: str, holds: Callable[[View], bool], but: int | None = None) -> View:
        """Waits until something holds for every broker's view, since any one may be stale."""
        deadline = time.monotonic() + WAIT_SECONDS_MAX
        for broker in (broker for node, broker in self.brokers.items() if node != but):
            while not ((view := _view_of(broker)) and holds(view)):
                self.require_running(but)
                if time.monotonic() > deadline:
                    raise broker.child.failure(f"did not report {what} in {WAIT_SECONDS_MAX} s")
                time.sleep(LOOK_SECONDS)
        assert view
        return view

    def await_whole(self) -> View:
        return self.await_view("every broker in every ISR", self._is_whole_in)

    def is_whole(self) -> bool:
        views = map(_view_of, self.brokers.values())
        return all(view and self._is_whole_in(view) for view in views)

    def _is_whole_in(self, view: View) -> bool:
        nodes = set(self.brokers)
        in_sync = all(partition.in_sync == nodes for partition in view.partitions)
        return view.brokers == nodes and view.controller in nodes and in_sync


def _view_of(broker: Server) -> View | None:
    command = ["kcat", "-L", "-J", "-m", "2", "-b", broker.address]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise CompareError("watching a cluster needs kcat: apt-get install kcat") from None
    if done.returncode != 0:
        return None
    answer = json.loads(done.stdout)
    partitions = [
        Partition(
            leader=partition["leader"],
            preferred_leader=partition["replicas"][0]["id"],
            in_sync={replica["id"] for replica in partition["isrs"]},
        )
        for topic in answer["topics"]
        for partition in topic["partitions"]
    ]
    return View({one["id"] for one in answer["brokers"]}, answer["controllerid"], partitions)
