"""A clean, single-threaded process that forks senders for the tests of many processes.

python -m tests.delivery.worker (kill | crowd) URL OUTBOX
"""

import os
import random
import signal
import sys
import time

from airflow_dql_lineage.delivery import backlog, folders
from tests.delivery.events import build, send, store, transport

KILLS = 100
CROWD = 3


def killed_build(number):
    return build(f"task{number % 3}", nodes=3, number=number)


def crowd_backlog():
    return [each for member in range(CROWD) for each in build(f"task{member}", nodes=2, number=0)]


def crowd_build(member):
    return build(f"task{member}", nodes=2, number=1)


def fork(work):
    if pid := os.fork():
        return pid
    status = 1
    try:
        work()
        status = 0
    finally:
        os._exit(status)


def kill(sender):
    """Each sender prints the events for which `emit` has returned, and dies at a random moment."""

    def work():
        with sender.batch():
            for index, each in enumerate(killed_build(number)):
                sender.emit(each)
                os.write(1, f"{number} {index}\n".encode())
        signal.pause()

    dice = random.Random(4)
    for number in range(KILLS):  # noqa: B007 - the fork reads it
        pid = fork(work)
        time.sleep(dice.uniform(0, 0.08))
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def crowd(sender):
    """Tasks and a replay work on one backlog at once."""
    store(sender, crowd_backlog())
    pids = [fork(lambda member=member: send(sender, crowd_build(member))) for member in range(CROWD)]
    pids.append(fork(lambda: backlog.replay(sender, timeout=60)))
    sys.exit(any([os.waitpid(pid, 0)[1] for pid in pids]))  # noqa: C419 - wait for all


if __name__ == "__main__":
    folders.STORE_TIMEOUT = 60  # On a busy machine the mock store is slow, and order is promised for stored events.
    mode, url, outbox = sys.argv[1:]
    {"kill": kill, "crowd": crowd}[mode](transport({"type": "http", "url": url}, outbox, timeout=60))
