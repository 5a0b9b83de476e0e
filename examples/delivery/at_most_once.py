"""Commits, then processes: a crash skips records, and never repeats one.

Usage: at_most_once.py BOOTSTRAP TOPIC
"""

import sys

from confluent_kafka import Message
from consuming import batches, commit, connect, show


def process(message: Message) -> None:
    show(message)


def main(bootstrap: str, topic: str) -> None:
    consumer = connect(bootstrap, "at-most-once")
    for batch in batches(consumer, topic):
        # Without the commit, another consumer could be given these records too.
        if commit(consumer):
            for message in batch:
                process(message)


if __name__ == "__main__":
    main(*sys.argv[1:])
