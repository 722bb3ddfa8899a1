"""Spares dbt work whose answer never changes, or is never read. None of it touches what dbt runs.

A shortcut stays only while `benchmarks/shortcuts.py` shows that it pays.
"""

from __future__ import annotations

import functools
import gc
import hashlib
import json
import os
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from .fitting import MisfitError, replace

# Each node builds a Jinja context of thousands of objects. By default the collector would look at them many times.
YOUNG_OBJECTS = 50_000


def pause_collector() -> None:
    """Switch the garbage collector off until `collect_rarely`. Importing and parsing allocate much and free little."""
    gc.disable()


def collect_rarely() -> None:
    """Switch the collector on for the run, but not for the manifest, which lives to the end."""
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    gc.enable()


def keep_json_schemas(folder: str) -> None:
    """Keep the JSON Schemas that dbt derives from its classes on disk. They depend on the installed code alone."""
    from dbt_common.dataclass_schema import dbtClassMixin

    derive = dbtClassMixin.json_schema.__func__
    kept = Path(folder, _environment_key())

    @functools.cache
    def kept_schema(kind: type) -> Any:
        # A class that is made at run time has no name that stays its own.
        if getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is not kind or not _is_installed(kind):
            return derive(kind)
        file = kept / f"{kind.__module__}.{kind.__qualname__}.json"
        with suppress(OSError, ValueError):
            return json.loads(file.read_bytes())
        schema = derive(kind)
        with suppress(OSError, TypeError):
            if json.loads(text := json.dumps(schema)) == schema:
                kept.mkdir(mode=0o700, parents=True, exist_ok=True)
                draft = kept / f"{uuid.uuid4()}.tmp"
                draft.write_text(text)
                draft.replace(file)
        return schema

    def json_schema(kind: type, *args: Any, **kwargs: Any) -> Any:
        return derive(kind, *args, **kwargs) if args or kwargs else kept_schema(kind)

    dbtClassMixin.json_schema = classmethod(json_schema)


def name_behavior_source_quickly() -> None:
    """Name the module that declares a behaviour flag from the stack alone. dbt reads the source of every frame."""
    from dbt_common import behavior_flags

    found = vars(behavior_flags.BehaviorFlagRendered)["_default_source"]
    if not isinstance(found, staticmethod):
        raise MisfitError("_default_source is no longer a static method")
    usual = found.__func__

    def default_source(*args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return usual(*args, **kwargs)
        frame: Any = sys._getframe(1)
        while frame and frame.f_globals.get("__name__") == behavior_flags.__name__:
            frame = frame.f_back
        return str(frame.f_globals.get("__name__")) if frame else "Unknown"

    behavior_flags.BehaviorFlagRendered._default_source = staticmethod(default_source)


def skip_unread_debug_events() -> None:
    """Drop debug events that no log takes. dbt builds two protobuf messages for each, even then."""
    from dbt_common.events.base_types import BaseEvent, DebugLevel, EventLevel
    from dbt_common.events.event_manager_client import get_event_manager
    from dbt_common.events.types import SystemStdOut

    manager = get_event_manager()
    if any(logger.level in (EventLevel.DEBUG, EventLevel.TEST) for logger in manager.loggers):
        return

    def keep_arguments(event: Any, *args: Any, **kwargs: Any) -> None:
        vars(event)["_arguments"] = args, kwargs

    def build_when_read(event: Any) -> Any:
        args, kwargs = vars(event)["_arguments"]
        BaseEvent.__init__(event, *args, **kwargs)
        return vars(event)["pb_msg"]

    def fire_unless_debug(fire_event: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain_debug = args and isinstance(args[0], DebugLevel) and not any((*args[1:], *kwargs.values()))
        return None if is_plain_debug else fire_event(*args, **kwargs)

    # Building a message later is safe only if it is all that an event holds.
    if "__init__" in vars(DebugLevel) or list(vars(SystemStdOut(bmsg=""))) != ["pb_msg"]:
        raise MisfitError("a debug event holds more than pb_msg")
    replace(manager, "fire_event", fire_unless_debug, leading=("e",))
    message = functools.cached_property(build_when_read)
    message.__set_name__(DebugLevel, "pb_msg")
    DebugLevel.pb_msg, DebugLevel.__init__ = message, keep_arguments


def _is_installed(kind: type) -> bool:
    """Whether the class comes from a release. An editable install can change without a new version."""
    return "site-packages" in Path(sys.modules[kind.__module__].__file__ or "").parts


def _environment_key() -> str:
    folders = [folder for folder in sys.path if Path(folder).is_dir()]
    installed = sorted(name for folder in folders for name in os.listdir(folder) if name.endswith(".dist-info"))  # noqa: PTH208
    return hashlib.sha256(json.dumps([sys.version, installed]).encode()).hexdigest()[:16]
