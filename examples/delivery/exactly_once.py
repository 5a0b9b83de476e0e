"""Writes its output and commits its offsets in one transaction: a crash leaves both or neither.

Usage: exactly_once.py BOOTSTRAP INPUT OUTPUT TRANSACTIONAL-ID

Each instance has a transactional id of its own, and keeps it across restarts.
"""

import sys
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition
from consuming import batches, connect, offsets_in, rewind


def process(message: Message) -> bytes:
    return (message.value() or b"").upper()


def persist(call: Callable[[], object]) -> None:
    """Repeats a call whose outcome is not known yet. A commit that timed out may have happened."""
    while True:
        try:
            call()
            return
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise


def send_offsets(producer: Producer, consumer: Consumer, batch: list[Message]) -> None:
    ends = [TopicPartition(*key, offsets[-1] + 1) for key, offsets in offsets_in(batch).items()]
    # The group's metadata lets the broker refuse a consumer that has lost its partitions.
    group = consumer.consumer_group_metadata()
    persist(lambda: producer.send_offsets_to_transaction(ends, group))


def start_producer(bootstrap: str, transactional_id: str) -> Producer:
    producer = Producer(
        {
            "bootstrap.servers": bootstrap,
            "transactional.id": transactional_id,
            # If the group's coordinator dies, librdkafka may not look for the next one until some
            # connection opens or closes.
            "connections.max.idle.ms": 5000,
        }
    )
    # This fences the last producer with the id, and aborts what it left open.
    persist(producer.init_transactions)
    return producer


def main(bootstrap: str, source: str, target: str, transactional_id: str) -> None:
    producer = start_producer(bootstrap, transactional_id)
    consumer = connect(bootstrap, "exactly-once")
    for batch in batches(consumer, source):
        producer.begin_transaction()
        try:
            for message in batch:
                producer.produce(target, key=message.key(), value=process(message))
            send_offsets(producer, consumer, batch)
            persist(producer.commit_transaction)
        except KafkaException as failure:
            # Any other error, such as being fenced, ends the program.
            if not failure.args[0].txn_requires_abort():
                raise
            persist(producer.abort_transaction)
            rewind(consumer, batch)


if __name__ == "__main__":
    main(*sys.argv[1:])
