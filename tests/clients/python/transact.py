"""Writes one transaction with confluent-kafka. The command line is in ../README.md."""

import os
import sys

from confluent_kafka import Producer


def main(bootstrap, transactional_id, topic, ending):
    settings = {"transactional.id": transactional_id, "transaction.timeout.ms": 600_000}
    producer = Producer({"bootstrap.servers": bootstrap, **settings})
    # Otherwise the first record waits for the library's next look at metadata, a second later.
    producer.list_topics(topic)
    producer.init_transactions()
    producer.begin_transaction()
    failures = []
    for number in range(2):
        value = f"{transactional_id}-{ending}-{number}"
        producer.produce(topic, value, partition=0, on_delivery=lambda e, _: failures.append(e))
    producer.flush()
    assert failures == [None, None], failures
    if ending == "commit":
        producer.commit_transaction()
    elif ending == "abort":
        producer.abort_transaction()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
