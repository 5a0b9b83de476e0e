"""What the examples share: a consumer that commits only when it is told to, read in batches."""

import sys
from collections.abc import Iterator

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

BATCH_RECORDS = 100


def connect(bootstrap: str, group: str) -> Consumer:
    return Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            # librdkafka's default. The Java client and franz-go read aborted records unless told.
            "isolation.level": "read_committed",
            # How long the partitions of a consumer that crashed wait for a new owner.
            "session.timeout.ms": 10_000,
        }
    )


def batches(consumer: Consumer, topic: str) -> Iterator[list[Message]]:
    """Yields the records that are at hand. The consumer's position is then just after them."""
    batch: list[Message] = []
    # A rebalance takes every partition away, and the new owners start from the last commit.
    consumer.subscribe([topic], on_revoke=lambda *_: batch.clear())
    while True:
        message = consumer.poll(0 if batch else 1)
        if message is not None:
            if message.error():
                raise KafkaException(message.error())
            batch.append(message)
        if batch and (message is None or len(batch) == BATCH_RECORDS):
            yield batch
            batch.clear()


def commit(consumer: Consumer) -> bool:
    """Commits the consumer's position. That can fail, in a rebalance for one."""
    try:
        offsets = consumer.commit(asynchronous=False)
    except KafkaException as error:
        print(f"not committed: {error}", file=sys.stderr)
        return False
    return not any(offset.error for offset in offsets)


def offsets_in(batch: list[Message]) -> dict[tuple[str, int], list[int]]:
    """The records' offsets, by topic and partition."""
    offsets: dict[tuple[str, int], list[int]] = {}
    for message in batch:
        topic, partition, offset = message.topic(), message.partition(), message.offset()
        assert topic is not None and partition is not None and offset is not None
        offsets.setdefault((topic, partition), []).append(offset)
    return offsets


def rewind(consumer: Consumer, batch: list[Message]) -> None:
    """Has the consumer read `batch` again."""
    for key, offsets in offsets_in(batch).items():
        consumer.seek(TopicPartition(*key, offsets[0]))


def show(message: Message) -> None:
    """Prints a record's key and value in one write, so that threads do not mix their lines."""
    sys.stdout.buffer.write(b"%b %b\n" % (message.key() or b"", message.value() or b""))
    sys.stdout.buffer.flush()
