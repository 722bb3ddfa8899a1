"""Spares dbt two pieces of start-up work whose answers never change. Together they are a third of a small task."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any


def keep_json_schemas(folder: str) -> None:
    """dbt derives a JSON Schema from each class that it validates against. They depend on the installed code alone."""
    from dbt_common.dataclass_schema import dbtClassMixin

    derive = dbtClassMixin.json_schema.__func__
    kept = Path(folder, _environment_key())

    @functools.cache
    def json_schema(kind: type) -> Any:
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

    dbtClassMixin.json_schema = classmethod(json_schema)


def name_behavior_source_quickly() -> None:
    """To name the module that declares a behaviour flag, dbt reads the source of every frame on the stack."""
    from dbt_common import behavior_flags

    def default_source() -> str:
        frame: Any = sys._getframe(1)
        while frame and frame.f_globals.get("__name__") == behavior_flags.__name__:
            frame = frame.f_back
        return str(frame.f_globals.get("__name__")) if frame else "Unknown"

    behavior_flags.BehaviorFlagRendered._default_source = staticmethod(default_source)


def _is_installed(kind: type) -> bool:
    """An editable install can change without a new version."""
    return "site-packages" in Path(sys.modules[kind.__module__].__file__ or "").parts


def _environment_key() -> str:
    folders = [folder for folder in sys.path if Path(folder).is_dir()]
    installed = sorted(name for folder in folders for name in os.listdir(folder) if name.endswith(".dist-info"))  # noqa: PTH208
    return hashlib.sha256(json.dumps([sys.version, installed]).encode()).hexdigest()[:16]
