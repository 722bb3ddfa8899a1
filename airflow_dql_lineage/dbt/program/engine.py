"""Runs dbt as a plain program, and turns its artifacts into typed results when it has ended."""

import errno
import fcntl
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from airflow_dql_lineage.dbt.command_flags import overruled
from airflow_dql_lineage.dbt.engine import OFFLINE_COMMANDS, Request
from airflow_dql_lineage.dbt.errors import ConfigError
from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.packages import project_setting
from airflow_dql_lineage.dbt.partial_parse import FILE_NAME, partial_parse_cache
from airflow_dql_lineage.dbt.process import EXIT_SECONDS
from airflow_dql_lineage.dbt.program import questions
from airflow_dql_lineage.dbt.program.finished import Finished, read_finished
from airflow_dql_lineage.dbt.program.lookups import Lookups
from airflow_dql_lineage.dbt.program.output import Output, without_vars
from airflow_dql_lineage.dbt.program.process import ProgramProcess
from airflow_dql_lineage.dbt.program.profile import Profile, Told, naming_variables
from airflow_dql_lineage.dbt.program.project_view import make_view, take_packages
from airflow_dql_lineage.dbt.results import Detail, Json, Listener, Outcome, Plan

log = logging.getLogger(__name__)

LOOKUP_SECONDS = 300
POLL_SECONDS = 0.25
# The flags of `dbt_cmd_flags` that a lookup must share with its run.
SHARED_FLAGS = ("--profile", "--target", "-t", "--vars")
# Both kinds of dbt take this. It overrules a DBT_LOG_FORMAT that would wrap the lines that we read.
PLAIN_OUTPUT = ("--log-format", "text")


@dataclass
class _Session:
    """A run, and the lookups that follow it."""

    request: Request
    view: Path
    # DuckDB's file, if that is the warehouse.
    database: Path | None
    closing: ExitStack
    has_turn: bool = False
    lookups: Lookups | None = None


class ProgramEngine:
    def __init__(
        self, program: Path, invocation: Invocation, profiles_text: str, log_line: Callable[[str], None]
    ) -> None:
        self.executable = program
        self._invocation = invocation
        self._profiles_text = profiles_text
        self._log_line = log_line
        self._session: _Session | None = None
        self._process: ProgramProcess | None = None
        self._interrupted = False

    @contextmanager
    def run(self, request: Request, listeners: Sequence[Listener]) -> Iterator[Outcome]:
        """Run dbt to its end, and yield the outcome. `describe` answers until the block ends."""
        parent = Path(tempfile.mkdtemp(prefix="view-", dir=request.work))
        view = make_view(self._invocation, parent, request.packages_dir)
        with ExitStack() as closing:
            if not request.installs_packages:
                as_dbt_sees_it = replace(self._invocation, project_dir=view, python=self.executable)
                closing.enter_context(
                    partial_parse_cache(as_dbt_sees_it, self._profiles_text, request.packages_dir, request.target)
                )
            self._session = session = _Session(request, view, self._database_file(), closing)
            closing.callback(setattr, self, "_session", None)
            outcome = self._followed_to_its_end(session, listeners)
            if request.installs_packages and request.packages_dir and outcome.succeeded:
                take_packages(view, request.packages_dir)
            yield outcome

    def describe(self, names: Sequence[Sequence[str | None]]) -> Json:
        """Look relations up through another start of dbt."""
        lookups = self._session and self._session.lookups
        return lookups.describe(names) if lookups else {"tables": [], "unknown": names}

    def interrupt(self) -> None:
        """Stop this start of dbt, and any later one. Safe in a signal handler."""
        self._interrupted = True
        if process := self._process:
            process.interrupt()

    def _followed_to_its_end(self, session: _Session, listeners: Sequence[Listener]) -> Outcome:
        # Airflow's timeout is raised on the main thread at any point. On another thread, reporting is safe from it.
        with ThreadPoolExecutor(1, thread_name_prefix="dbt-results") as following:
            followed = following.submit(self._follow, session, listeners)
            try:
                return followed.result()
            finally:
                if not followed.done():
                    self.interrupt()
                    if wait([followed], EXIT_SECONDS).not_done and (process := self._process):
                        process.kill()

    def _follow(self, session: _Session, listeners: Sequence[Listener]) -> Outcome:
        request, arguments = session.request, self._arguments(session)
        output = Output(self._log_line, arguments)
        for listener in listeners:
            listener.started()
        status = self._start(session, arguments, {}, output.take, request.command[0] not in OFFLINE_COMMANDS)
        outcome = Outcome(succeeded=status == 0, interrupted=self._interrupted, listed=output.listed)
        outcome.exit_status, outcome.is_concluded = status, status is not None and status >= 0
        if request.command[0] not in ("deps", "ls"):
            try:
                finished = read_finished(request.target, request.command[0], outcome.succeeded)
                outcome.results = finished.results
                if request.command[0] == "clone" and request.detail is Detail.LINEAGE:
                    finished.note_originals(self._state_folder(request))
                outcome.plan = self._plan(session, finished, output.target_name)
            except Exception:
                log.exception("Could not read what dbt did; dbt is not affected")
            outcome.succeeded = outcome.succeeded and not _hides_failure(outcome, output, request.target)
        if outcome.is_concluded and not outcome.succeeded and not any(result.failed for result in outcome.results):
            outcome.abort = output.abort(status or 0)
        for listener in listeners:
            if outcome.plan:
                listener.planned(outcome.plan, self.describe)
            if outcome.results:
                listener.finished(outcome.results)
            listener.ended()
        return outcome

    def _arguments(self, session: _Session) -> list[str]:
        request = session.request
        common = self._invocation.common_flags(request.work, session.view)
        if request.installs_packages:
            return [*request.command, *common]
        # The artifacts are all that we learn of the run, so `dbt_cmd_flags` cannot move them or switch them off.
        ours = ["--target-path", str(request.target), "--write-json", *request.last_flags]
        ours += PLAIN_OUTPUT if request.command[0] == "ls" else ()
        return [*request.command, *overruled(common, overruled(self._invocation.flags, ours))]

    def _state_folder(self, request: Request) -> Path:
        """Where dbt finds the relations that it defers to."""
        given = replace(self._invocation, flags=[*self._invocation.flags, *request.last_flags])
        return given.project_dir / Path(given.setting("--defer-state") or given.setting("--state") or "").expanduser()

    def _plan(self, session: _Session, finished: Finished, target_name: str | None) -> Plan | None:
        """What dbt ran and where, if anything. If the project does not parse, the profile still tells."""
        request, told = session.request, Told({"name": target_name} if target_name else {})
        metadata, is_parse = finished.manifest.get("metadata") or {}, request.command[0] == "parse"
        selected = [*(result.unique_id for result in finished.results), *finished.cut_short]
        if not (selected or is_parse):
            return None
        lookups = None
        if request.detail is not Detail.RESULTS and metadata and not self._interrupted:
            variables = naming_variables(self._profiles_text)
            lookups = Lookups(lambda asked: self._compile(session, asked), metadata["adapter_type"], variables)
            # Connecting would create a DuckDB file that is not there.
            if not (is_parse and session.database and not session.database.exists()):
                lookups.begin(finished.relations_concerned() if request.detail is Detail.LINEAGE else None)
                session.lookups, told = lookups, lookups.told or told
        profile = Profile(self._invocation, self._profiles_text, told)
        project_name = metadata.get("project_name") or project_setting(self._invocation.project_dir, "name", "")
        plan = Plan(project_name, profile.target_name, selected, adapter=metadata.get("adapter_type") or "")
        if request.detail is Detail.RESULTS:
            return plan
        # With the adapter alone, datasets get a logical namespace. A wrapper may set a variable that the task lacks.
        is_guess = not (is_parse or (lookups and lookups.told)) and profile.reads_unset_variable()
        connection = (not is_guess and profile.connection()) or ({"type": metadata["adapter_type"]} if metadata else {})
        if lookups and lookups.search_path:
            connection["search_path"] = lookups.search_path
        return replace(plan, manifest=finished.manifest, connection=connection, named_as=self._invocation.named_as)

    def _compile(self, session: _Session, asked: str) -> tuple[list[str], bool]:
        """Have dbt answer questions. A target folder of its own leaves the run's artifacts as they are."""
        invocation, work, lines = self._invocation, session.request.work, list[str]()
        target = work / "lookups"
        with suppress(OSError):
            target.mkdir()
            shutil.copyfile(session.request.target / FILE_NAME, target / FILE_NAME)
        shared = [part for flag in SHARED_FLAGS if (value := invocation.flag(flag)) for part in (flag, value)]
        arguments = ["compile", "--inline", questions.TEMPLATE]
        arguments += overruled(invocation.common_flags(work, session.view), shared)
        arguments += ["--target-path", str(target), "--no-write-json", "--no-populate-cache", *PLAIN_OUTPUT]
        env = {questions.VARIABLE: asked, "DBT_QUIET": "false", "DBT_ENGINE_QUIET": "false"}
        env |= dict.fromkeys(("DBT_PRINT", "DBT_ENGINE_PRINT", "DBT_INTROSPECT", "DBT_ENGINE_INTROSPECT"), "true")
        try:
            status = self._start(session, arguments, env, lines.append, uses_warehouse=True, seconds=LOOKUP_SECONDS)
        except (OSError, ConfigError):
            status = None
        if status != 0 and not self._interrupted:
            self._log_line(f"Could not read columns: {_reason(status, lines, arguments)}")
        return lines, status is not None and not self._interrupted

    def _start(
        self,
        session: _Session,
        arguments: Sequence[str],
        env: Mapping[str, str],
        on_line: Callable[[str], None],
        uses_warehouse: bool,
        seconds: float | None = None,
    ) -> int | None:
        """Run the program once, and give its exit status. None if it was not started, or ran out of time."""
        database = session.database if uses_warehouse else None
        if database and not session.has_turn:
            session.has_turn = True
            self._wait_for_turn(database, session.closing)
        if self._interrupted:
            return None
        folder, env = self._invocation.project_dir, {**self._invocation.whole_env(), **env}
        try:
            self._process = process = ProgramProcess([self.executable, *arguments], folder, env, database, on_line)
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
            raise ConfigError(
                f"Invalid arguments: vars, env or the selection are too long for the command line of {self.executable}."
            ) from None
        if self._interrupted:
            process.interrupt()
        try:
            return process.wait(seconds)
        finally:
            self._process = None

    def _wait_for_turn(self, database: Path, closing: ExitStack) -> None:
        """Keep our other tasks from DuckDB's file until the session ends. dbt takes its lock seconds after starting.

        We lock the folder, since the file may not exist yet, and on some systems our lock on it would keep dbt out.
        """
        with suppress(OSError):
            folder = os.open(database.parent, os.O_RDONLY)
            closing.callback(os.close, folder)
            has_waited = False
            while not self._interrupted:
                with suppress(BlockingIOError):
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return
                if not has_waited:
                    self._log_line("Another task uses a DuckDB file in that folder. Waiting for it to finish.")
                has_waited = True
                time.sleep(POLL_SECONDS)

    def _database_file(self) -> Path | None:
        with suppress(Exception):  # dbt reports a broken profile better than we could.
            return Profile(self._invocation, self._profiles_text, Told()).database_file()
        return None


def _hides_failure(outcome: Outcome, output: Output, target: Path) -> bool:
    """Whether dbt failed or never ran, although the status is 0. A wrapper that pipes dbt into `tee` ends so."""
    if outcome.results:
        return any(result.is_known_failure for result in outcome.results)
    return output.tells_of_error() or not (target / "manifest.json").exists()


def _reason(status: int | None, lines: list[str], arguments: Sequence[str]) -> str:
    """dbt's last words, without our answers, and without a file's URL, which can hold a token."""
    if status is None:
        return f"dbt did not start, or did not answer within {LOOKUP_SECONDS} s"
    said = [line for line in lines if line and questions.MARK not in line and "://" not in line]
    return " ".join(without_vars(line, arguments).strip() for line in said[-4:])
