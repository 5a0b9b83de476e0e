"""Setting Kafka and Tailrace up on empty directories, as one broker or as several."""

import functools
import json
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import certificates
from .cluster import LOOPBACK, Cluster, Server
from .host import PERF, Cpus, output_of, spawn

CLUSTER_ID = "dGFpbHJhY2UtY29tcGFyZQ"

# For a tool that ends before the JIT's second tier would pay.
BRIEFLY = "-XX:TieredStopAtLevel=1"


@functools.cache
def java(project: str = "kafka") -> list[str]:
    """The start of a command that runs one of Kafka's classes, or ZooKeeper's."""
    classpath = output_of([PERF / project / "classpath"]).strip()
    return ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath]


@dataclass(frozen=True)
class Setup:
    brokers: int
    settings: dict[str, str]
    cpus: Cpus
    scratch: Path
    # Whether brokers will be stopped, so that the rest must notice and carry on.
    failover: bool = False
    # For the server named "tuned", whose settings override it.
    profile: Path | None = None
    tls: bool = False

    @property
    def nodes(self) -> range:
        return range(1, self.brokers + 1)

    def listener(self, port: int) -> dict[str, object]:
        if not self.tls:
            return {"listeners": f"PLAINTEXT://{LOOPBACK}:{port}"}
        return {
            "listeners": f"SSL://{LOOPBACK}:{port}",
            **certificates.broker_settings(self.scratch),
        }


@contextmanager
def start(name: str, binary: Path, setup: Setup) -> Iterator[Cluster]:
    """Runs Kafka or Tailrace until the block ends."""
    is_kafka = name == "kafka"
    brokers, zookeeper = (_kafka(setup), None) if is_kafka else _tailrace(name, binary, setup)
    cluster = Cluster(name, brokers, zookeeper, time.monotonic())
    with ExitStack() as running:
        for stage in ([zookeeper] if zookeeper else [], list(brokers.values())):
            for server in stage:
                running.callback(server.kill)
                server.start()
            for server in stage:
                server.await_port()
        if setup.brokers > 1:
            cluster.await_whole()
        yield cluster


def controller_of(cluster: Cluster) -> int:
    view = cluster.await_whole()
    if cluster.name != "kafka":
        return view.controller
    # Kafka tells clients of a random broker.
    state = cluster.brokers[1].data / "__cluster_metadata-0/quorum-state"
    return int(json.loads(state.read_text())["leaderId"])


def _kafka(setup: Setup) -> dict[int, Server]:
    ports = iter(_free_ports(2 * setup.brokers))
    # ZooKeeper is one server here, so Kafka pays for a quorum only where it must survive a loss.
    voters = setup.nodes if setup.failover else [1]
    controllers = {node: f"{LOOPBACK}:{next(ports)}" for node in voters}
    files = {"server": True, "cluster": setup.brokers > 1, "saturated": not setup.failover}
    committed = [(PERF / f"kafka/{name}.properties").read_text() for name in files if files[name]]
    brokers = {}
    for node in setup.nodes:
        port, data = next(ports), setup.scratch / f"kafka-{node}"
        placement = {
            "node.id": node,
            "process.roles": "broker",
            **setup.listener(port),
            "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in controllers.items()),
            "log.dirs": data,
        }
        if node in controllers:
            placement["process.roles"] = "broker,controller"
            placement["listeners"] = f"{placement['listeners']},CONTROLLER://{controllers[node]}"
        config = _write_config(data, setup.settings | placement, *committed)
        command = [*java(), BRIEFLY, "kafka.tools.StorageTool", "format"]
        command += ["--cluster-id", CLUSTER_ID, "--config", str(config)]
        with spawn("StorageTool", command, setup.cpus, setup.scratch) as formatter:
            formatter.require_success()
        command = [*java(), f"@{PERF / 'kafka/jvm.options'}", "kafka.Kafka", str(config)]
        brokers[node] = Server(data, command, port, setup.cpus)
    return brokers


def _tailrace(name: str, binary: Path, setup: Setup) -> tuple[dict[int, Server], Server | None]:
    ports = iter(_free_ports(2 * setup.brokers + 1))
    zookeeper = _zookeeper(name, next(ports), setup) if setup.brokers > 1 else None
    brokers = {}
    for node in setup.nodes:
        port, data = next(ports), setup.scratch / f"{name}-{node}"
        placement = {**setup.listener(port), "log.dirs": data}
        if zookeeper:
            placement |= {
                "node.id": node,
                "zookeeper.connect": zookeeper.address,
                "replication.listener": f"{LOOPBACK}:{next(ports)}",
            }
        command = [binary, "serve"]
        if name == "tuned" and setup.profile:
            command += ["--config", setup.profile]
        for key, value in (setup.settings | placement).items():
            command += ["--set", f"{key}={value}"]
        brokers[node] = Server(data, command, port, setup.cpus)
    return brokers, zookeeper


def _zookeeper(name: str, port: int, setup: Setup) -> Server:
    data = setup.scratch / f"{name}-zookeeper"
    settings = {
        "dataDir": data,
        "clientPortAddress": LOOPBACK,
        "clientPort": port,
        "admin.enableServer": "false",
    }
    # Compiler threads that never exit, for the reason in perf/kafka/jvm.options.
    options = ["-Xmx256m", "-XX:-UseDynamicNumberOfCompilerThreads"]
    main = "org.apache.zookeeper.server.ZooKeeperServerMain"
    command = [*java("zookeeper"), *options, main, _write_config(data, settings)]
    return Server(data, command, port, setup.cpus)


def _write_config(data: Path, settings: Mapping[str, object], *overridden: str) -> Path:
    config = data.with_suffix(".properties")
    lines = [f"{key}={value}" for key, value in settings.items()]
    config.write_text("\n".join([*overridden, *lines, ""]))
    return config


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]
