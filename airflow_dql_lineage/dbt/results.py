"""What a run of dbt hands to the rest of the package: its plan, each node's result, and its outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Self

# A piece of one of dbt's artifacts, whose shape is dbt's to define.
Json = dict[str, Any]
# Takes [database, schema, name] lists. Gives catalog.json entries as "tables", and those not checked as "unknown".
Describe = Callable[[Sequence[Sequence[str | None]]], Json]

RELATION_TYPES = ("model", "seed", "snapshot")


class Status(StrEnum):
    """dbt's statuses that we tell apart. A result may have any other, and has then failed."""

    SUCCESS = "success"
    PASS = "pass"
    # A test or a source warns. In dbt 2, also a model that was built with a warning.
    WARN = "warn"
    ERROR = "error"
    # A source's freshness could not be found.
    RUNTIME_ERROR = "runtime error"
    # A test ran, and found rows.
    FAIL = "fail"
    # Some batches of a microbatch model failed.
    PARTIAL_SUCCESS = "partial success"
    SKIPPED = "skipped"
    NO_OP = "no-op"
    # dbt found the relation up to date, or cloned one that was, and did not run the node's SQL.
    REUSED = "reused"


_GOOD = (Status.SUCCESS, Status.PASS, Status.WARN)
_BAD = (Status.ERROR, Status.RUNTIME_ERROR, Status.FAIL, Status.PARTIAL_SUCCESS)
_NOT_RUN = (Status.SKIPPED, Status.NO_OP, Status.REUSED)


class Detail(StrEnum):
    """How much a run finds out beside its results. Each level costs more than the one before."""

    RESULTS = "results"
    # The plan also holds the selected nodes and the connection's fields.
    NAMES = "names"
    # The SQL of hooks is noted, and the warehouse can be asked for columns.
    LINEAGE = "lineage"


@dataclass(frozen=True)
class Plan:
    """What dbt is about to run, and where."""

    project_name: str
    target: str
    selected: Sequence[str] = ()
    # All of manifest.json, or the part that the selected nodes need.
    manifest: Json = field(default_factory=dict, repr=False)
    # The adapter's `type`, and the profile's fields that name the warehouse.
    connection: Json = field(default_factory=dict, repr=False)
    # Whether it was read before any node ran. Otherwise `selected` lacks the nodes that dbt did not get to.
    is_whole: bool = False
    # The profile's `type`.
    adapter: str = ""
    # What replaces fields of `connection` in datasets' names, as `Invocation.named_as` gives it.
    named_as: Json = field(default_factory=dict, repr=False)

    @property
    def has_names(self) -> bool:
        """Whether it holds the manifest and the connection: they were asked for, and could be read."""
        return bool(self.connection)


@dataclass(frozen=True)
class Phase:
    """When a node was compiled or executed: its start and, if it got there, its end."""

    name: str
    times: Sequence[datetime]


@dataclass(frozen=True)
class Freshness:
    age_seconds: float
    # dbt's `warn_after` and `error_after`.
    criteria: Json


@dataclass(frozen=True)
class HookStatement:
    """SQL that went to the warehouse in one piece. It may be a script, and may hold secrets."""

    sql: str = field(repr=False)
    # pre-hook, post-hook, on-run-start, on-run-end or run-operation. None for dbt's own BEGIN, COMMIT and ROLLBACK.
    stage: str | None
    started_at: datetime
    ended_at: datetime
    succeeded: bool

    @classmethod
    def from_entry(cls, entry: Json) -> Self:
        return cls(**entry | {end: parse_time(entry[end]) for end in ("started_at", "ended_at")})


@dataclass(frozen=True)
class NodeResult:
    """What became of one node."""

    unique_id: str
    status: str
    phases: Sequence[Phase] = ()
    adapter_response: Json = field(default_factory=dict)
    # The rows that a test found.
    failures: int | None = None
    compiled_code: str | None = field(default=None, repr=False)
    # Of a microbatch model: how many were written, and how many failed.
    batches: tuple[int, int] | None = None
    freshness: Freshness | None = None
    # These two are for messages, and are not in dbt's artifacts. The kind is compilation, database or runtime.
    path: str | None = None
    error_kind: str | None = None
    # dbt's own words, and the lines that it logged for the node. They can quote rows, so they are for logs alone.
    message: str | None = field(default=None, repr=False)
    log: Sequence[str] = field(default=(), repr=False)
    # Whether dbt had been told to stop when the node ended.
    after_interrupt: bool = False
    # What its pre-hooks and post-hooks ran, in order. Only the driver sees that.
    hook_statements: Sequence[HookStatement] = ()
    # Of a hook of the project: whether `Listener.hooks_ran` has told what it ran.
    is_seen_as_hook: bool = False
    seconds: float | None = None

    @classmethod
    def from_entry(cls, entry: Json) -> Self:
        """Read an entry of run_results.json or sources.json."""
        batches, age = entry.get("batch_results"), entry.get("max_loaded_at_time_ago_in_s")
        # dbt 2 writes a source's status with a capital.
        status = str(entry["status"]).lower()
        return cls(
            unique_id=entry["unique_id"],
            # `dbt clone` calls it a success when it leaves a relation as it is.
            status=Status.NO_OP.value if (status, entry.get("message")) == (Status.SUCCESS, "No-op") else status,
            phases=[
                Phase(
                    phase["name"], [parse_time(phase[end]) for end in ("started_at", "completed_at") if phase.get(end)]
                )
                for phase in entry.get("timing") or ()
                if phase.get("started_at")
            ],
            adapter_response=entry.get("adapter_response") or {},
            failures=entry.get("failures"),
            compiled_code=entry.get("compiled_code"),
            batches=(len(batches["successful"]), len(batches["failed"])) if batches else None,
            freshness=None if age is None else Freshness(age, entry.get("criteria") or {}),
            path=entry.get("original_file_path"),
            error_kind=entry.get("error_kind"),
            message=entry.get("message"),
            log=entry.get("log") or (),
            after_interrupt=bool(entry.get("after_interrupt")),
            hook_statements=tuple(map(HookStatement.from_entry, entry.get("hook_statements") or ())),
            is_seen_as_hook=bool(entry.get("is_seen_as_hook")),
            seconds=entry.get("execution_time"),
        )

    @property
    def resource_type(self) -> str:
        return self.unique_id.partition(".")[0]

    @property
    def ran(self) -> bool:
        return self.status not in _NOT_RUN

    @property
    def succeeded(self) -> bool:
        """Whether it ran and did not fail. A warning is no failure."""
        return self.status in _GOOD

    @property
    def failed(self) -> bool:
        return self.ran and not self.succeeded

    @property
    def was_cancelled(self) -> bool:
        """Whether the interruption may be all that kept it from succeeding."""
        return self.after_interrupt and (self.failed or self.skipped)

    @property
    def is_known_failure(self) -> bool:
        """Whether it has a status for which dbt fails its command. `failed` also counts those that we do not know."""
        return self.status in _BAD

    @property
    def warned(self) -> bool:
        """Whether a test or a source's freshness warns."""
        return self.status == Status.WARN and self.resource_type not in RELATION_TYPES

    @property
    def skipped(self) -> bool:
        return self.status == Status.SKIPPED

    @property
    def query_ran(self) -> bool:
        """Whether the warehouse ran its SQL, and so has all that it reads. That of a failed test did run."""
        return self.succeeded or self.status == Status.FAIL

    @property
    def built(self) -> bool:
        """Whether it is a model, seed or snapshot that was written."""
        return self.succeeded and self.resource_type in RELATION_TYPES


@dataclass(frozen=True)
class Abort:
    """The exception that ended dbt outside of any node. Its text can quote passwords, and stays in this process."""

    # The exception's class, and then its bases. Of a plain program, only "exit status N".
    classes: Sequence[str]
    text: str = field(repr=False)
    path: str | None = None


@dataclass
class Outcome:
    """What dbt did. It fills up during the run, so it also tells of a run that was cut short."""

    plan: Plan | None = None
    results: list[NodeResult] = field(default_factory=list)
    # False if dbt's process ended before it could say how the run went.
    is_concluded: bool = False
    succeeded: bool = False
    interrupted: bool = False
    abort: Abort | None = None
    # The output of `dbt ls`.
    listed: Sequence[str] = ()
    exit_status: int | None = None

    @property
    def ran_to_its_end(self) -> bool:
        """Whether each selected node has a result, be it good or bad."""
        return self.is_concluded and not (self.interrupted or self.abort)


class Listener:
    """Hears of a run on one thread, while dbt goes on. Override what you need, and never raise."""

    def started(self) -> None:
        """dbt is loading, which takes seconds."""

    def planned(self, plan: Plan, describe: Describe) -> None:
        """dbt has selected its nodes. `describe` looks relations up in the warehouse, until `ended` returns."""

    def finished(self, results: Sequence[NodeResult]) -> None:
        """These nodes have finished since the last call."""

    def hooks_ran(self, statements: Sequence[HookStatement]) -> None:
        """All on-run-start hooks, all on-run-end hooks or an operation's macro ran this. Only the driver tells."""

    def ended(self) -> None:
        """No more nodes will finish."""


def parse_time(text: str) -> datetime:
    """Read one of dbt's times, which are UTC with or without a mark."""
    time = datetime.fromisoformat(text)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
