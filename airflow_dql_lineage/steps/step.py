"""One run of a Python step, and the wrapper that reports it while it happens."""

import asyncio
import functools
import inspect
import platform
import threading
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, RunEvent, RunState
from openlineage.client.facet_v2 import error_message_run, processing_engine_run

from airflow_dql_lineage.lineage.events import Parent, RunHeader
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.steps.emitter_client import EmitterError
from airflow_dql_lineage.steps.step_datasets import Datasets, Places, given_datasets
from airflow_dql_lineage.version import PRODUCER, __version__

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(eq=False)
class StepRun:
    """What `with emitter.wrap(...) as run` gives."""

    job: Job
    run_id: str
    inputs: list[Dataset]
    outputs: list[Dataset]
    _parent: Parent | None = field(repr=False)
    _places: Places = field(repr=False)
    # None while lineage is off.
    _send: Callable[[Callable[[], RunEvent]], None] | None = field(repr=False)
    _state: RunState | None = field(default=None, repr=False)
    _started_at: datetime | None = field(default=None, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def add(self, *, inputs: Datasets | None = None, outputs: Datasets | None = None) -> None:
        """Name datasets that become known only while the step runs."""
        self.inputs += given_datasets(inputs)
        self.outputs += given_datasets(outputs)

    def start(self, time: datetime | None = None, *, names_outputs: bool = True) -> None:
        """Send START. It names the outputs, so that a failure does not cut the graph."""
        with self._lock:
            if self._send and self._state is None:
                self._state = RunState.START
                start = self._started_at = time or datetime.now(UTC)
                self._send(lambda: self._event(RunState.START, start, self.outputs if names_outputs else [], {}))

    def end(self, failure: str | None, time: datetime | None = None) -> None:
        """Send COMPLETE or FAIL. Only COMPLETE claims a write."""
        with self._lock:
            state, was_started = RunState.FAIL if failure else RunState.COMPLETE, self._state is RunState.START
            self._state = state
            if self._send and was_started and self._started_at:
                end = max(time or datetime.now(UTC), self._started_at)  # The clock may have been set back.
                error = failure and error_message_run.ErrorMessageRunFacet(failure, "python", producer=PRODUCER)
                facets = {"errorMessage": error} if error else {}
                self._send(lambda: self._event(state, end, [] if failure else self.outputs, facets))

    def _event(self, state: RunState, time: datetime, outputs: list[Dataset], facets: dict[str, Any]) -> RunEvent:
        engine = processing_engine_run.ProcessingEngineRunFacet(
            platform.python_version(), "python", __version__, producer=PRODUCER
        )
        header = RunHeader(self.run_id, self.job, ("PYTHON", "JOB"), self._parent, {"processing_engine": engine})
        inputs = self._described(InputDataset, self.inputs, with_lineage=False)
        written = self._described(OutputDataset, outputs, with_lineage=state is RunState.COMPLETE)
        return header.event(state, time, inputs, written, facets)

    def _described(self, kind: type[Any], datasets: list[Dataset], *, with_lineage: bool) -> list[Any]:
        """The datasets as an event lists them. One that is named twice is listed once, with the later facets."""
        merged: dict[Dataset, dict[str, Any]] = {}
        for dataset in (self._places.locate(one, self.job.namespace) for one in datasets):
            merged.setdefault(dataset, {}).update(dataset.facets)
        for facets in () if with_lineage else merged.values():
            facets.pop("columnLineage", None)
        return [kind(dataset.namespace, dataset.name, facets=facets) for dataset, facets in merged.items()]


def _failure(error: BaseException | None) -> str | None:
    """Describe a failure by the exception's class alone, since its text can quote rows or credentials."""
    if error is None or isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
        return None
    return f"The step raised {type(error).__name__}. Its message is not sent."


class Step:
    """A context manager and a decorator, for sync and async code. Each use is a run of its own."""

    def __init__(self, new_run: Callable[[], StepRun]) -> None:
        self._new_run = new_run
        self._run: StepRun | None = None

    def __enter__(self) -> StepRun:
        run = self._open()
        run.start()
        return run

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._close().end(_failure(error))

    async def __aenter__(self) -> StepRun:
        run = self._open()
        try:
            await asyncio.to_thread(run.start)
        except asyncio.CancelledError as error:
            await self.__aexit__(None, error, None)
            raise
        return run

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # Shielded: a cancellation now would otherwise leave the run without an end.
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self._close().end, _failure(error)))

    def __call__(self, function: Function) -> Function:
        async def coroutine(*arguments: Any, **keywords: Any) -> Any:
            async with Step(self._new_run):
                return await function(*arguments, **keywords)

        async def async_generator(*arguments: Any, **keywords: Any) -> Any:
            async with Step(self._new_run), aclosing(function(*arguments, **keywords)) as items:
                async for item in items:
                    yield item

        def generator(*arguments: Any, **keywords: Any) -> Any:
            with Step(self._new_run):
                return (yield from function(*arguments, **keywords))

        def plain(*arguments: Any, **keywords: Any) -> Any:
            with Step(self._new_run):
                return function(*arguments, **keywords)

        kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
            (inspect.iscoroutinefunction, coroutine),
            (inspect.isasyncgenfunction, async_generator),
            (inspect.isgeneratorfunction, generator),
        ]
        wrapper = next((wrapper for is_kind, wrapper in kinds if is_kind(function)), plain)
        return cast(Function, functools.wraps(function)(wrapper))

    def _open(self) -> StepRun:
        if self._run:
            raise EmitterError("This wrap() is in use. Call emitter.wrap() anew for each `with` that runs meanwhile.")
        self._run = self._new_run()
        return self._run

    def _close(self) -> StepRun:
        run, self._run = self._run, None
        assert run
        return run
