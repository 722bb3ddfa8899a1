"""`dql-lineage demo`: runs the example DAG on an Airflow of its own, and shows the lineage."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import click

from airflow_dql_lineage.errors import DqlLineageError

DAG_ID = "bakery_local"
# Nothing of the user's own Airflow, catalog or dbt may steer the demo, or be changed by it.
FOREIGN_SETTINGS = ("AIRFLOW", "_AIRFLOW", "OPENLINEAGE", "DQL_OPENLINEAGE", "DBT_")
NODE_FINISHED = re.compile(r"(\d+ of \d+ (?:OK|PASS|WARN|FAIL|ERROR|NO-OP)\b.*?) ?\.*\s\[")


class DemoError(DqlLineageError):
    """The demo could not run."""


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="lineage-demo",
    show_default=True,
    help="The folder for the report, the events, the database and Airflow's files.",
)
@click.option("--url", help="Also send the events to this OpenLineage receiver, as in http://127.0.0.1:5000.")
def demo(out: Path, url: str | None) -> None:
    """Build a small dbt project from an Airflow DAG, print its lineage and write it as a page."""
    from airflow_dql_lineage.cli.sources import read_graph
    from airflow_dql_lineage.cli.tree import origins_tree
    from airflow_dql_lineage.explore.report import write_report

    if not find_spec("dbt") or not find_spec("dbt.adapters") or not find_spec("dbt.adapters.duckdb"):
        raise DemoError('The demo needs dbt-duckdb. Install the duckdb extra: pip install ".[duckdb]"')
    if url and (urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname):
        raise click.BadParameter("give the receiver's address, as in http://127.0.0.1:5000", param_hint="--url")
    events, log = out / "events.jsonl", out / "airflow.log"
    env = _prepare(out.absolute(), url)

    click.secho("Setting up Airflow, on SQLite", bold=True)
    for _ in _airflow(["db", "migrate"], env, log):
        pass
    click.secho(f"Running the DAG {DAG_ID}", bold=True)
    for line in _airflow(["dags", "test", DAG_ID], env, log):
        if finished := NODE_FINISHED.search(line):
            click.echo(f"  {finished[1]}")

    click.secho("\nWhat each table is built from", bold=True)
    graph = read_graph([events])
    click.echo("\n".join(origins_tree(graph)))
    write_report(graph, out / "report.html")
    click.echo(f"\nEvents: {events}\nAirflow's log: {log}\nReport, for your browser: {out / 'report.html'}")
    if url:
        _confirm_delivery(env["AIRFLOW__DQL_LINEAGE__OUTBOX"])


def _prepare(out: Path, url: str | None) -> dict[str, str]:
    """Lay out the demo's folder, and return the environment for its Airflow."""
    from airflow_dql_lineage.delivery.address import base_address

    home = out / "demo-airflow-home"
    package = Path(__file__).parents[1]
    # A wheel carries the examples. In a checkout they are beside the package.
    examples = package / "examples" if (package / "examples").is_dir() else package.parent / "dags"
    try:
        shutil.rmtree(home / "outbox", ignore_errors=True)
        # Airflow would parse the other DAGs too, and a task group's parse runs dbt.
        no_dags = shutil.ignore_patterns("*.py")
        shutil.copytree(examples, home / "dags", ignore=no_dags, dirs_exist_ok=True, copy_function=shutil.copyfile)
        shutil.copyfile(examples / f"{DAG_ID}.py", home / "dags" / f"{DAG_ID}.py")
        (out / "events.jsonl").write_text("")
        (out / "airflow.log").write_text("")
    except OSError as error:
        raise DemoError(f"Cannot write to {out}: {error}. Name another folder with --out.") from None
    transports = [{"type": "file", "log_file_path": str(out / "events.jsonl"), "append": True}]
    if url:
        transports.append({"type": "http", "url": base_address(url)})
    transport = {
        "type": "airflow_dql_lineage.OutboxTransport",
        "transport": {"type": "composite", "transports": transports},
    }
    return {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN_SETTINGS)} | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
        "AIRFLOW__OPENLINEAGE__NAMESPACE": "bakery",
        # Airflow expands variables in its settings.
        "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(transport).replace("$", "\\u0024"),
        "AIRFLOW__DQL_LINEAGE__OUTBOX": str(home / "outbox"),
        "BAKERY_DB": str(out / "bakery.duckdb"),
        "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
        "DO_NOT_TRACK": "1",
        "PYTHONUNBUFFERED": "1",
        "SCARF_NO_ANALYTICS": "true",
    }


def _airflow(arguments: list[str], env: dict[str, str], log: Path) -> Iterator[str]:
    """Run an Airflow command, and yield its output, which also goes to the log."""
    with (
        log.open("a", encoding="utf-8") as file,
        subprocess.Popen(
            [sys.executable, "-m", "airflow", *arguments],
            cwd=env["AIRFLOW_HOME"],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        for line in process.stdout or ():
            file.write(line)
            yield line
    if process.returncode:
        raise DemoError(f"`airflow {' '.join(arguments)}` failed. Its output is in {log}.")


def _confirm_delivery(outbox: str) -> None:
    from airflow_dql_lineage.delivery import backlog

    for queue in backlog.status(outbox):
        reason = queue.reason or ", ".join(queue.set_aside_reasons) or "no answer"
        raise DemoError(f"The receiver did not take {queue.waiting + queue.set_aside} events ({reason}). Check --url.")
    click.echo("The receiver took all of them, in the job namespace 'bakery'.")
