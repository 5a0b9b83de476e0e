"""Processes, then commits: a crash repeats records, and never skips one.

Usage: at_least_once.py BOOTSTRAP TOPIC
"""

import sys

from confluent_kafka import Message
from consuming import batches, commit, connect, show


def process(message: Message) -> None:
    show(message)


def main(bootstrap: str, topic: str) -> None:
    consumer = connect(bootstrap, "at-least-once")
    for batch in batches(consumer, topic):
        for message in batch:
            process(message)
        # If this fails, the next commit covers the batch, or the partition's next owner repeats it.
        commit(consumer)


if __name__ == "__main__":
    main(*sys.argv[1:])
