"""Workload files: the shape of a load, and how much of it the brokers keep."""

import dataclasses
import difflib
import tomllib
from dataclasses import dataclass
from pathlib import Path

from . import certificates
from .host import MIB, PERF, CompareError, flags

DIRECTORY = PERF / "workloads"

# For each of Kafka and Tailrace, over all replicas.
# With open segments and late deletions, the total stays under 10 GiB.
RETAINED_MIB_MAX = 3072
SEGMENT_BYTES_MIN = MIB
SEGMENT_BYTES_MAX = 64 * MIB
LAG_BYTES_MAX = 64 * MIB
KEY_BYTES = 14
BATCH_HEADER_BYTES = 61
RECORD_HEADER_BYTES = 10

CHOICES: dict[str, tuple[object, ...]] = {
    "brokers": (1, 3),
    "payload": ("random", "json"),
    "compression": ("none", "gzip", "snappy", "lz4", "zstd"),
}
MAY_BE_ZERO = ("linger-ms", "records-per-request", "flush-messages")


@dataclass(frozen=True)
class Workload:
    """Each field is a key of the file, with hyphens. 0 leaves a limit unset."""

    brokers: int = 1
    topics: int = 1
    partitions: int = 12
    producers: int = 1
    groups: int = 1
    record_size: int = 1024
    payload: str = "random"
    keyed: bool = False
    batch_size: int = 16384
    compression: str = "none"
    linger_ms: int = 5
    max_in_flight: int = 5
    records_per_request: int = 0
    flush_messages: int = 0
    retained_mib: int = 768
    tls: bool = False

    @property
    def all_partitions(self) -> int:
        return self.topics * self.partitions

    @property
    def record_bytes(self) -> int:
        return self.record_size + KEY_BYTES * self.keyed

    @property
    def retention_bytes(self) -> int:
        return self.retained_mib * MIB // self.all_partitions

    @property
    def segment_bytes(self) -> int:
        return max(SEGMENT_BYTES_MIN, min(SEGMENT_BYTES_MAX, self.retention_bytes // 2))

    @property
    def has_retention(self) -> bool:
        """With too many partitions, even the smallest segments would never fill."""
        return self.retention_bytes >= 2 * SEGMENT_BYTES_MIN

    def records_max(self, runs: int) -> int | None:
        """Without retention, the share of the disk that each of `runs` runs may fill."""
        if self.has_retention:
            return None
        record = self.record_bytes + RECORD_HEADER_BYTES
        stored = record + BATCH_HEADER_BYTES // max(1, self.batch_size // record)
        return max(1, self.retained_mib * MIB // stored // runs)

    def broker_settings(self) -> dict[str, str]:
        """What both brokers are given."""
        settings = {"group.initial.rebalance.delay.ms": "0"}
        if self.flush_messages:
            # Kafka syncs on these threads, so it needs many. Tailrace has no such threads.
            settings["num.io.threads"] = "64"
        if self.has_retention:
            settings |= {
                "log.retention.check.interval.ms": "1000",
                "log.initial.task.delay.ms": "1000",
                "log.segment.delete.delay.ms": "0",
            }
        return settings

    def client_flags(self, scratch: Path) -> list[str]:
        """The options with which `tailrace bench` and Kafka's tools connect."""
        return flags({"command-config": certificates.client_file(scratch)}) if self.tls else []

    def topic_flags(self) -> list[str]:
        """The options of `tailrace bench` that create the topics."""
        config = [f"flush.messages={self.flush_messages}"] if self.flush_messages else []
        if self.has_retention:
            config += [f"segment.bytes={self.segment_bytes}"]
            config += [f"retention.bytes={self.retention_bytes}"]
        counts = flags({"topics": self.topics, "partitions": self.partitions})
        if self.brokers > 1:
            counts += flags({"replication-factor": self.brokers})
            config += ["min.insync.replicas=2"]
        return counts + [word for setting in config for word in ("--topic-config", setting)]

    def load_flags(self) -> list[str]:
        """The options of `tailrace bench` that shape the load."""
        return flags(
            {
                "producers": self.producers,
                "groups": self.groups,
                "record-size": self.record_size,
                "payload": self.payload,
                "keyed": self.keyed,
                "batch-size": self.batch_size,
                "compression": self.compression,
                "linger-ms": self.linger_ms,
                "max-in-flight": self.max_in_flight,
                "records-per-request": self.records_per_request or None,
                "max-lag": min(LAG_BYTES_MAX, self.retained_mib * MIB // 4),
            }
        )


DEFAULTS = {key.replace("_", "-"): value for key, value in dataclasses.asdict(Workload()).items()}


def load_all(names: list[str]) -> dict[str, Workload]:
    """Each name is a file in perf/workloads, or a path. No names mean all of those files."""
    known = {path.stem: path for path in sorted(DIRECTORY.glob("*.toml"))}
    paths: dict[str, Path] = {}
    for name in names or sorted(known, key=lambda name: (name != "default", name)):
        path = known.get(name, Path(name))
        if not path.is_file():
            raise CompareError(f"{name} is neither a file nor one of {', '.join(known)}")
        if paths.setdefault(path.stem, path) != path:
            raise CompareError(f"{paths[path.stem]} and {path} would both be named {path.stem}")
    return {name: _load(path) for name, path in paths.items()}


def _load(path: Path) -> Workload:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise CompareError(f"{path}: save it as UTF-8 ({error})") from error
    except tomllib.TOMLDecodeError as error:
        raise CompareError(f"{path}: not valid TOML: {error}") from error
    if not table:
        raise CompareError(f"{path}: it has no settings")
    for key, value in table.items():
        if fault := _fault(key, value):
            raise CompareError(f"{path}: {key} {fault}")
    workload = Workload(**{key.replace("-", "_"): value for key, value in table.items()})
    if workload.retained_mib > (most := RETAINED_MIB_MAX // workload.brokers):
        raise CompareError(f"{path}: retained-mib is for each broker, and must be at most {most}")
    if workload.tls and workload.brokers > 1:
        raise CompareError(f"{path}: tls goes with one broker")
    return workload


def _fault(key: str, value: object) -> str | None:
    if key not in DEFAULTS:
        nearest = difflib.get_close_matches(key.lower(), DEFAULTS, n=1) or DEFAULTS
        return f"is not a setting; try {', '.join(nearest)}"
    if key in CHOICES:
        valid = type(value) is type(DEFAULTS[key]) and value in CHOICES[key]
        wanted = f"one of {', '.join(map(str, CHOICES[key]))}"
    elif isinstance(DEFAULTS[key], bool):
        valid, wanted = isinstance(value, bool), "true or false"
    else:
        least = 0 if key in MAY_BE_ZERO else 1
        most = RETAINED_MIB_MAX if key == "retained-mib" else 1_000_000
        valid = type(value) is int and least <= value <= most
        wanted = f"a whole number from {least} to {most}"
    return None if valid else f"must be {wanted}, not {value!r}"
