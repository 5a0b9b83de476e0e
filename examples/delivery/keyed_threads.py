"""At least once on several threads, with each key's records in order.

Usage: keyed_threads.py BOOTSTRAP TOPIC
"""

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Message
from consuming import batches, commit, connect, show

THREADS = 8


def process(message: Message) -> None:
    show(message)


def process_in_order(messages: list[Message]) -> None:
    for message in messages:
        process(message)


def main(bootstrap: str, topic: str) -> None:
    consumer = connect(bootstrap, "keyed-threads")
    with ThreadPoolExecutor(THREADS) as threads:
        for batch in batches(consumer, topic):
            by_key: defaultdict[bytes | None, list[Message]] = defaultdict(list)
            for message in batch:
                by_key[message.key()].append(message)
            # A commit covers every earlier offset, so it waits for all keys. A failure is raised.
            list(threads.map(process_in_order, by_key.values()))
            commit(consumer)


if __name__ == "__main__":
    main(*sys.argv[1:])
