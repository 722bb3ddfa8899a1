"""Makes the page, or the events for a command, from kept records.

It runs as a process of its own, which does not load Airflow. In the API server, even a thread would hold up every
other request for seconds, and the graph's memory would stay taken.
"""

import gc
import gzip
import io
import logging
import os
import sys
from typing import Literal, NoReturn
from urllib.parse import quote

import msgspec

from airflow_dql_lineage.airflow.kept.records import MEGABYTE
from airflow_dql_lineage.airflow.kept.restoring import Restoration
from airflow_dql_lineage.airflow.kept.selection import KeptParts, Selection
from airflow_dql_lineage.explore.build import build_graph
from airflow_dql_lineage.explore.graph import Graph, TaskRun
from airflow_dql_lineage.explore.report import TaskLinks, render
from airflow_dql_lineage.explore.runs import History

NOTICES_SHOWN = 5
# Of the answer that commands read, which docs/kept-lineage.md describes.
EVENTS_FORMAT = 1


class Question(msgspec.Struct, frozen=True):
    kind: Literal["page", "events"]
    # The path under which Airflow is served, without a slash at its end.
    root: str = ""
    empty_text: str = ""
    is_switched_off: bool = False


def main() -> NoReturn:
    """Read JSON lines: the question with the selection, and then the parts.

    The answer is compressed, which the API server would otherwise do in its event loop. It is written only after all
    has been read, so that neither side waits for the other.
    """
    # Nearly all that is made is needed to the end.
    gc.disable()
    logging.disable(logging.WARNING)
    lines, out = io.BufferedReader(io.FileIO(sys.stdin.fileno()), MEGABYTE), io.BytesIO()
    question, selection = msgspec.json.decode(next(lines), type=tuple[Question, Selection])
    restoration = Restoration(selection, map(msgspec.json.Decoder(KeptParts).decode, lines))
    with gzip.GzipFile(fileobj=out, mode="wb", compresslevel=1) as stream:
        if question.kind == "page":
            (history := History()).read(restoration.events())
            graph = build_graph(history)
            stream.write(_page(question, graph, restoration.notices, history.faults).encode())
        else:
            stream.writelines(event + b"\n" for _, event in restoration.events())
            end = {"format": EVENTS_FORMAT, "notices": _first(restoration.notices)}
            stream.write(msgspec.json.encode(end) + b"\n")
    sys.stdout.buffer.write(out.getvalue())
    sys.stdout.flush()
    os._exit(0)  # Python would free the graph object by object.


def _page(question: Question, graph: Graph, notices: list[str], faults: int) -> str:
    damaged = [f"{faults} kept events or facets are damaged, and are skipped."] if faults else []
    outdated = [f"{question.empty_text} This is from earlier runs."] * bool(question.is_switched_off and graph.tables)
    return render(
        graph,
        links=lambda task: _links(question.root, task),
        notices=_first(outdated + notices + damaged),
        empty_text=question.empty_text,
    )


def _links(root: str, task: TaskRun) -> TaskLinks:
    """A task run's page opens on its log."""
    dag_id, run_id, task_id = (quote(name, safe="") for name in (task.dag_id, task.run_id, task.task_id))
    page = f"{root}/dags/{dag_id}/runs/{run_id}/tasks/{task_id}"
    page += f"/mapped/{task.map_index}" if task.map_index >= 0 else ""
    query = f"?try_number={task.try_number}" if task.try_number else ""
    return TaskLinks(run=f"{page}/details{query}", log=page + query)


def _first(notices: list[str]) -> list[str]:
    more = len(notices) - NOTICES_SHOWN
    return notices if more <= 1 else [*notices[:NOTICES_SHOWN], f"There are {more} more notices like these."]


if __name__ == "__main__":
    main()
