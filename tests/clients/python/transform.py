"""Consume-transform-produce with confluent-kafka. ../README.md says what it does and prints."""

import select
import sys

from confluent_kafka import KafkaError, KafkaException
from consuming import batches, connect, rewind
from exactly_once import persist, send_offsets, start_producer

FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)


def transform(consumer, producer, source, target):
    for number, batch in enumerate(batches(consumer, source)):
        is_held = select.select([sys.stdin], [], [], 0)[0] and sys.stdin.readline()
        fate = "zombie" if is_held else "aborted" if number % 3 == 2 else "kept"
        producer.begin_transaction()
        try:
            for message in batch:
                value = f"{message.value().decode()} {fate}"
                producer.produce(target, value, partition=message.partition())
            producer.flush()
            send_offsets(producer, consumer, batch)
            if is_held:
                print("holding", flush=True)
                sys.stdin.readline()
            if fate != "aborted":
                persist(producer.commit_transaction)
                print("committed", flush=True)
                continue
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
        persist(producer.abort_transaction)
        rewind(consumer, batch)
        print("aborted", flush=True)


def main(bootstrap, source, target):
    producer = start_producer(bootstrap, target)
    print("ready", flush=True)
    consumer = connect(bootstrap, target)
    try:
        transform(consumer, producer, source, target)
    except KafkaException as failure:
        if failure.args[0].code() not in FENCED:
            raise
        print("fenced", flush=True)
        consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
