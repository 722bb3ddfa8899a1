"""A worker takes the end of a task's output as its cue to look whether the task's process is gone."""

import os
import select
import subprocess
import sys

import psutil
import pytest

# Between closing its output and ending, it waits for the end of its input.
TASK = """
import atexit, os, sys, time, types, psutil
from airflow_dql_lineage.airflow.prompt_exit import free_slot_at_exit

orphan = types.SimpleNamespace(status=lambda: psutil.STATUS_ZOMBIE, create_time=lambda: time.time() - {zombie_age})
psutil.Process.children = lambda init: [orphan]
atexit.register(lambda: (os.close(1), os.write(2, b"closed"), sys.stdin.read()))
free_slot_at_exit()
"""


@pytest.mark.parametrize(("zombie_age", "stays_open"), [(1, True), (3600, False)], ids=["init", "no init"])
def test_the_output_ends_after_the_process_unless_that_would_leave_a_zombie(zombie_age, stays_open):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = os.environ | {"WAREHOUSE_PASSWORD": "secret"}
    with subprocess.Popen([sys.executable, "-c", TASK.format(zombie_age=zombie_age)], env=env, **pipes) as task:
        assert task.stderr.read(6) == b"closed"
        has_ended, _, _ = select.select([task.stdout], [], [], 0.3)
        assert bool(has_ended) != stays_open
        left_behind = psutil.Process(task.pid).children()
        assert ["WAREHOUSE_PASSWORD" in shell.environ() for shell in left_behind] == [False] * stays_open
        task.stdin.close()
        assert task.stdout.read() == b""
