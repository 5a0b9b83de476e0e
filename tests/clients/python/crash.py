"""Runs one of examples/delivery, and kills it just after it has processed a given value."""

import importlib
import os
import random
import signal
import sys
import time


def main(name, fatal_value, *arguments):
    example = importlib.import_module(name)
    process = example.process

    def process_and_crash(message):
        # Uneven work lets threads overtake each other.
        time.sleep(random.uniform(0, 0.002))
        outcome = process(message)
        if message.value().decode() == fatal_value:
            # A producer sends in the background, and the test wants its records in the log.
            print("crashing", file=sys.stderr, flush=True)
            sys.stdin.read()
            os.kill(os.getpid(), signal.SIGKILL)
        return outcome

    example.process = process_and_crash
    example.main(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
