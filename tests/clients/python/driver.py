"""Drives confluent-kafka (librdkafka). The commands and line formats are in ../README.md."""

import signal
import sys
import threading
import time
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition


def parse(field):
    return None if field == "null" else bytes.fromhex(field[1:])


def show(data):
    return "null" if data is None else "x" + data.hex()


def produce(bootstrap, file, *codecs):
    failures = []
    for codec in codecs:
        settings = {} if codec == "default" else {"compression.type": codec}
        producer = Producer({"bootstrap.servers": bootstrap, **settings})
        for line in Path(file).read_text(encoding="ascii").splitlines():
            partition, timestamp, key, value, *headers = line.split(" ")
            producer.produce(
                codec,
                partition=int(partition),
                timestamp=int(timestamp),
                key=parse(key),
                value=parse(value),
                headers=[
                    (parse(n).decode(), parse(v))
                    for n, v in zip(headers[::2], headers[1::2], strict=True)
                ],
                on_delivery=lambda error, _: error and failures.append(error),
            )
        producer.flush()
    if failures:
        raise KafkaException(failures[0])


def catch_sigterm():
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    return stop


def count(bootstrap, topic, partitions):
    def report(error, message):
        if error:
            raise KafkaException(error)
        offset = -1 if message.offset() is None else message.offset()
        print("acked", message.partition(), offset, message.value().decode(), flush=True)

    settings = {"enable.idempotence": True, "request.timeout.ms": 3000, "socket.timeout.ms": 3000}
    producer = Producer({"bootstrap.servers": bootstrap, **settings})
    stop = catch_sigterm()
    number = 0
    while not stop.is_set():
        producer.produce(topic, str(number), partition=number % int(partitions), on_delivery=report)
        producer.poll(0)
        number += 1
        time.sleep(0.005)
    producer.flush()


def print_records(consumer):
    stop = catch_sigterm()
    while not stop.is_set():
        message = consumer.poll(0.1)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        fields = [message.topic(), message.offset(), message.partition(), message.timestamp()[1]]
        fields += [show(message.key()), show(message.value())]
        for name, value in message.headers() or []:
            fields += [show(name.encode()), show(value)]
        print("record", *fields, flush=True)
    consumer.close()


def read(bootstrap, partitions, *topics):
    # The library wants a group id even when it joins no group.
    consumer = Consumer(
        {"bootstrap.servers": bootstrap, "group.id": "unused", "enable.auto.commit": False}
    )
    consumer.assign(
        [TopicPartition(t, p, OFFSET_BEGINNING) for t in topics for p in range(int(partitions))]
    )
    print_records(consumer)


def member(bootstrap, group, topic):
    consumer = Consumer(
        {"bootstrap.servers": bootstrap, "group.id": group, "auto.offset.reset": "earliest"}
    )
    consumer.subscribe(
        [topic],
        on_assign=lambda _, owned: print("assigned", *(p.partition for p in owned), flush=True),
        on_revoke=lambda *_: print("assigned", flush=True),
    )
    print_records(consumer)


if __name__ == "__main__":
    commands = {"produce": produce, "read": read, "member": member, "count": count}
    commands[sys.argv[2]](sys.argv[1], *sys.argv[3:])
