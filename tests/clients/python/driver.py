"""Drives confluent-kafka (librdkafka). The commands and line formats are in ../README.md."""

import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition


def parse(field):
    return None if field == "null" else bytes.fromhex(field[1:])


def show(data):
    return "null" if data is None else "x" + data.hex()


def reach(bootstrap):
    settings = {"bootstrap.servers": bootstrap}
    if authority := os.environ.get("TLS_AUTHORITY"):
        settings |= {"security.protocol": "SSL", "ssl.ca.location": authority}
    if identity := os.environ.get("TLS_IDENTITY"):
        settings |= {"ssl.key.location": identity, "ssl.certificate.location": identity}
    return settings


def produce(bootstrap, file, *codecs):
    failures = []
    for codec in codecs:
        settings = {} if codec == "default" else {"compression.type": codec}
        producer = Producer({**reach(bootstrap), **settings})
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
        say("acked", message.partition(), offset, message.value().decode())

    settings = {"enable.idempotence": True, "request.timeout.ms": 3000, "socket.timeout.ms": 3000}
    producer = Producer({**reach(bootstrap), **settings})
    stop = catch_sigterm()
    number = 0
    while not stop.is_set():
        producer.produce(topic, str(number), partition=number % int(partitions), on_delivery=report)
        producer.poll(0)
        number += 1
        time.sleep(0.005)
    producer.flush()


def say(*fields):
    # One write, so that the lines of different threads do not mix.
    os.write(1, " ".join(map(str, fields)).encode() + b"\n")


def print_records(consumer, prefix, stop):
    while not stop.is_set():
        message = consumer.poll(0.25)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        fields = [message.topic(), message.offset(), message.partition(), message.timestamp()[1]]
        fields += [show(message.key()), show(message.value())]
        for name, value in message.headers() or []:
            fields += [show(name.encode()), show(value)]
        say(prefix + "record", *fields)
    consumer.close()


def read(bootstrap, partitions, *topics):
    # The library wants a group id even when it joins no group.
    consumer = Consumer({**reach(bootstrap), "group.id": "unused", "enable.auto.commit": False})
    consumer.assign(
        [TopicPartition(t, p, OFFSET_BEGINNING) for t in topics for p in range(int(partitions))]
    )
    print_records(consumer, "", catch_sigterm())


def consume(settings, group, topic, prefix, stop):
    owned = set()

    def track(change):
        def callback(_, partitions):
            change(f"{one.topic}[{one.partition}]" for one in partitions)
            say(prefix + "assigned", *owned)

        return callback

    consumer = Consumer({**settings, "group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe(
        [topic], on_assign=track(owned.update), on_revoke=track(owned.difference_update)
    )
    print_records(consumer, prefix, stop)


def member(bootstrap, group, topic):
    consume(reach(bootstrap), group, topic, "", catch_sigterm())


def members(bootstrap):
    def run(stop, name, group, topic, protocol, instance=None):
        settings = {**reach(bootstrap), "auto.commit.interval.ms": 500}
        if protocol == "consumer":
            settings["group.protocol"] = protocol
        else:
            settings["partition.assignment.strategy"] = protocol
            settings |= {"heartbeat.interval.ms": 500, "session.timeout.ms": 20_000}
        if instance:
            settings["group.instance.id"] = instance
        consume(settings, group, topic, name + " ", stop)
        say(name, "left")

    def fail(failure):
        traceback.print_exception(failure.exc_value)
        os._exit(1)

    threading.excepthook = fail
    stops = {}
    for line in sys.stdin:
        verb, name, *rest = line.split()
        if verb == "leave":
            stops.pop(name).set()
        else:
            stops[name] = threading.Event()
            threading.Thread(target=run, args=(stops[name], name, *rest), daemon=True).start()


if __name__ == "__main__":
    commands = {one.__name__: one for one in [produce, read, member, members, count]}
    commands[sys.argv[2]](sys.argv[1], *sys.argv[3:])
