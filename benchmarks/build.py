"""Times a whole `dbt build` with its lineage delivered, beside bare dbt, dbt-ol and Cosmos.

    python -m benchmarks.build --peer-python PATH [--models 200 2000] [--rounds 3]

The peer's environment holds Airflow, its OpenLineage provider, astronomer-cosmos, openlineage-dbt and dbt-duckdb.
The contenders take turns, each time with an empty warehouse and empty caches, and the figures are medians. The receiver
answers after 20 ms. Memory is the peak of the sum over a contender's processes, with shared pages counted once.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.make_project import generate
from tests.support.airflow import Airflow
from tests.support.receiver import Receiver

LATENCY = 0.02
QUIET = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "false"}
DAG = """
from airflow.providers.common.compat.sdk import DAG
import {package} as dbt

with DAG("bench", schedule=None):
    profile = dbt.ProfileConfig("bench", "dev", {profiles!r})
    dbt.{operator}(task_id="build", project_dir={project!r}, profile_config=profile)
"""


@dataclass
class Measure:
    seconds: float
    peak_mb: float
    events: int
    # Until Airflow had set the task running. `airflow dags test` first builds an API server inside its own process.
    opening_seconds: float = 0.0
    # How long before the end the last node's event arrived. Airflow records the task's Assets in that time.
    closing_seconds: float = 0.0


@contextmanager
def memory_samples() -> Iterator[list[float]]:
    """Collects the megabytes of all our child processes together, twice a second."""
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                samples.append(sum(child.memory_full_info().pss for child in children) / 2**20)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def write_project(folder: Path, models: int) -> Path:
    for name, text in generate(models, seed=0).items():
        (folder / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "project" / name).write_text(text)
    return folder / "project"


def command_line(program: Path, project: Path, env: dict[str, str], receiver: Receiver) -> Measure:
    env = os.environ | env | {"OPENLINEAGE_URL": receiver.url, "PATH": f"{program.parent}:{os.environ['PATH']}"}
    began = time.time()
    with (project.parent / "log").open("w") as log, memory_samples() as memory:
        status = subprocess.run([program, "build"], cwd=project, env=env, stdout=log, stderr=log).returncode
    assert status == 0, (project.parent / "log").read_text()[-3000:]
    return Measure(time.time() - began, max(memory), len(receiver.bodies))


def task(python: Path, package: str, operator: str, project: Path, env: dict[str, str], receiver: Receiver) -> Measure:
    """From the task's start until the receiver has its last event. The memory is that of all of `airflow dags test`."""
    airflow = Airflow(project.parent / "airflow")
    airflow.env |= env | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
    airflow.send_to(receiver.transport)
    source = DAG.format(package=package, operator=operator, project=str(project), profiles=f"{project}/profiles.yml")
    (airflow.home / "dags" / "bench.py").write_text(source)
    arrivals = []
    receiver.fault = lambda event: arrivals.append(time.time()) if event["job"]["name"] != "bench" else None
    for arguments in (["db", "migrate"], ["dags", "test", "bench"]):
        with memory_samples() as memory:
            finished = airflow.command(*arguments)
        assert finished.returncode == 0, finished.stdout[-3000:]
    [(ended,)] = airflow.query("select end_date from task_instance")
    [(running,)] = airflow.query("select dttm from log where event = 'running'")
    last = max(*arrivals, datetime.fromisoformat(f"{ended}Z").timestamp())
    began = datetime.fromisoformat(json.loads(receiver.bodies[0])["eventTime"]).timestamp()
    return Measure(
        last - began,
        max(memory),
        len(arrivals),
        datetime.fromisoformat(f"{running}Z").timestamp() - began,
        last - sorted(arrivals)[-2] if len(arrivals) > 2 else 0.0,
    )


def once(contender: Callable[[Path, dict[str, str], Receiver], Measure], models: int) -> Measure:
    with tempfile.TemporaryDirectory() as folder, Receiver(latency=LATENCY) as receiver:
        env = QUIET | {"CASE_DB": f"{folder}/warehouse.duckdb", "AIRFLOW__COSMOS__CACHE_DIR": f"{folder}/cache"}
        return contender(write_project(Path(folder), models), env, receiver)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", type=Path, help="without it, dbt-ol and Cosmos are left out")
    parser.add_argument("--models", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ours, peer = Path(sys.executable), options.peer_python
    contenders = {
        "bare dbt": partial(command_line, ours.with_name("dbt")),
        "ours": partial(task, ours, "airflow_dql_lineage", "DbtBuildOperator"),
    }
    if peer:
        contenders["Cosmos"] = partial(task, peer, "cosmos", "DbtBuildLocalOperator")
        contenders["dbt-ol"] = partial(command_line, peer.with_name("dbt-ol"))
    print(
        "| Models | | Seconds | Times bare dbt | In each round | Airflow's set-up | Times bare dbt without it "
        "| After the last node's event | Peak MB | Events |"
    )
    print("|---" * 10 + "|")
    for models in options.models:
        rounds = [{name: once(run, models) for name, run in contenders.items()} for _ in range(options.rounds)]
        for name in contenders:
            found = Measure(*map(median, zip(*(astuple(one[name]) for one in rounds), strict=True)))
            ratios = [one[name].seconds / one["bare dbt"].seconds for one in rounds]
            net = median((one[name].seconds - one[name].opening_seconds) / one["bare dbt"].seconds for one in rounds)
            print(
                f"| {models} | {name} | {found.seconds:.1f} | {median(ratios):.2f} "
                f"| {', '.join(f'{ratio:.2f}' for ratio in ratios)} | {found.opening_seconds:.1f} | {net:.2f} "
                f"| {found.closing_seconds:.1f} | {found.peak_mb:.0f} | {found.events:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
