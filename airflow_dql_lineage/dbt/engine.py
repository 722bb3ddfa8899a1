"""What an engine does, and the usual one: it runs dbt under our driver. `program` has the other."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.partial_parse import partial_parse_cache
from airflow_dql_lineage.dbt.process import EXIT_SECONDS, DriverGoneError, DriverProcess
from airflow_dql_lineage.dbt.results import Abort, Detail, HookStatement, Json, Listener, NodeResult, Outcome, Plan

log = logging.getLogger(__name__)

OFFLINE_COMMANDS = ("deps", "parse", "ls")


@dataclass(frozen=True)
class Request:
    """One start of dbt."""

    command: Sequence[str]
    # The task's own folder. It holds profiles.yml and the target folder.
    work: Path
    # Where `dbt_packages` is, or is to be installed, unless the project needs none from us.
    packages_dir: Path | None
    detail: Detail = Detail.RESULTS
    # Whether dbt's artifacts are wanted.
    write_json: bool = False
    # These follow the invocation's flags, and so overrule them.
    last_flags: Sequence[str] = ()

    @property
    def target(self) -> Path:
        return self.work / "target"

    @property
    def installs_packages(self) -> bool:
        return self.command[0] == "deps"


class Engine(Protocol):
    """A way to run dbt."""

    # What it starts, for messages.
    executable: Path

    def run(self, request: Request, listeners: Sequence[Listener]) -> AbstractContextManager[Outcome]:
        """Run dbt to its end, and yield the outcome. `describe` answers until the block ends."""

    def describe(self, names: Sequence[Sequence[str | None]]) -> Json:
        """Look relations up in the warehouse."""

    def interrupt(self) -> None:
        """Stop this start of dbt, and any later one. Safe in a signal handler."""


class DriverEngine:
    def __init__(self, invocation: Invocation, profiles_text: str, log_line: Callable[[str], None]) -> None:
        self.executable = invocation.python
        self._invocation = invocation
        self._profiles_text = profiles_text
        self._log_line = log_line
        self._process: DriverProcess | None = None
        self._interrupted = False

    @contextmanager
    def run(self, request: Request, listeners: Sequence[Listener]) -> Iterator[Outcome]:
        """Run dbt to its end, and yield the outcome. `describe` answers until the block ends."""
        saved_parse = partial_parse_cache(self._invocation, self._profiles_text, request.packages_dir, request.target)
        with nullcontext() if request.installs_packages else saved_parse, self._drive(request, listeners) as outcome:
            yield outcome

    @contextmanager
    def _drive(self, request: Request, listeners: Sequence[Listener]) -> Iterator[Outcome]:
        invocation, outcome = self._invocation, Outcome()
        folder = invocation.working_dir or invocation.project_dir
        process = DriverProcess(invocation.python, folder, invocation.whole_env(), self._log_line)
        self._process = process
        # Airflow's timeout is raised on the main thread at any point. On another thread, reporting is safe from it.
        following = ThreadPoolExecutor(1, thread_name_prefix="dbt-results")
        followed: Future[None] | None = None
        try:
            if self._interrupted:
                process.interrupt()
            # The arguments go over the socket, so vars show in no process list.
            process.send(
                {
                    "arguments": self._arguments(request),
                    "packages_dir": request.packages_dir and str(request.packages_dir),
                    "schemas_dir": str(invocation.cache_dir / "schemas"),
                    "temporary_dir": tempfile.gettempdir(),
                    "uses_warehouse": request.command[0] not in OFFLINE_COMMANDS,
                    "detail": request.detail,
                }
            )
            followed = following.submit(self._follow, process, outcome, listeners)
            followed.result()
            outcome.interrupted |= self._interrupted
            yield outcome
        finally:
            process.interrupt()
            if followed and wait([followed], EXIT_SECONDS).not_done:
                process.kill()
            following.shutdown()
            outcome.exit_status = process.close()
            self._process = None

    def describe(self, names: Sequence[Sequence[str | None]]) -> Json:
        """Look relations up through dbt's adapter."""
        if not self._process:
            raise DriverGoneError("dbt's process has ended")
        return self._process.ask({"ask": "columns", "relations": names})

    def interrupt(self) -> None:
        """Stop this start of dbt, and any later one. Safe in a signal handler."""
        self._interrupted = True
        if self._process:
            self._process.interrupt()

    def _arguments(self, request: Request) -> list[str]:
        invocation = self._invocation
        common = invocation.common_flags(request.work, invocation.project_dir)
        arguments = [*request.command, *common, "--log-level-file", "none"]
        if request.installs_packages:
            return arguments
        write_json = "--write-json" if request.write_json else "--no-write-json"
        return [*arguments, "--target-path", str(request.target), write_json, *invocation.flags, *request.last_flags]

    def _follow(self, process: DriverProcess, outcome: Outcome, listeners: Sequence[Listener]) -> None:
        for listener in listeners:
            listener.started()
        try:
            while not outcome.is_concluded:
                self._take(process.ask({"ask": "progress"}), outcome, listeners)
        except DriverGoneError:
            log.debug("dbt's process ended without an outcome")
        for listener in listeners:
            listener.ended()

    def _take(self, progress: Json, outcome: Outcome, listeners: Sequence[Listener]) -> None:
        """Add one answer of the driver to the outcome, and pass it on."""
        results = [NodeResult.from_entry(entry) for entry in progress["results"]]
        outcome.results += results
        if ending := progress.get("outcome"):
            outcome.is_concluded, outcome.succeeded = True, ending["success"]
            outcome.interrupted, outcome.listed = ending["interrupted"], ending.get("lines", ())
            outcome.abort = Abort(**ending["error"]) if "error" in ending else None
            if outcome.abort and "DbtUsageException" in outcome.abort.classes:
                self._log_line(outcome.abort.text)  # The one error that dbtRunner does not print.
        if "plan" in progress:
            outcome.plan = Plan(**progress["plan"], named_as=self._invocation.named_as)
            for listener in listeners:
                listener.planned(outcome.plan, self.describe)
        for listener in listeners if results else ():
            listener.finished(results)
        for entries in progress["hooks"]:
            for listener in listeners:
                listener.hooks_ran([HookStatement.from_entry(entry) for entry in entries])
