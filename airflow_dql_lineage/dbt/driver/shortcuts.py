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
from collections import ChainMap
from contextlib import suppress
from pathlib import Path
from typing import Any

from .fitting import MisfitError, replace
from .macro_namespaces import Copier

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


def remember_schema_defaults() -> None:
    """Serialise each plain default once while JSON Schemas are derived. mashumaro compiles a class for each field."""
    from mashumaro.jsonschema import schema

    remembered: dict[tuple[Any, ...], Any] = {}

    def default(usual: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 3 or type(args[1]) not in (type(None), bool, str):
            return usual(*args, **kwargs)
        # By id, since a type need not be hashable. The arguments are held, so no others get their ids.
        if (key := (id(args[0]), args[1], id(args[2]))) not in remembered:
            remembered[key] = usual(*args), args
        return remembered[key][0]

    replace(schema, "_default", default, leading=("f_type", "f_value", "config_cls"))


def copy_macro_namespaces() -> None:
    """Give each Jinja context a copy of the macros' namespace. dbt 1.12 needs no help: its namespace is lazy."""
    from dbt.context.macros import MacroNamespace, MacroNamespaceBuilder

    if not issubclass(MacroNamespace, ChainMap):
        build = Copier(MacroNamespaceBuilder).build
        replace(MacroNamespaceBuilder, "build_namespace", build, leading=("self", "macros_by_package", "ctx"))


def make_empty_tables_quickly() -> None:
    """Guess no types for the empty result of a statement. agate would set up two parsers of dates for each."""
    from dbt_common.clients import agate_helper

    sample = agate_helper.empty_table()
    if sample.rows or sample.column_names or type(sample) is not agate_helper.agate.Table:
        raise MisfitError("an empty table is no longer a plain one without columns")

    def empty_table(usual: Any, *args: Any, **kwargs: Any) -> Any:
        return usual(*args, **kwargs) if args or kwargs else type(sample)(rows=[], column_types=())

    replace(agate_helper, "empty_table", empty_table)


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
