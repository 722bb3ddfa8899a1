"""The fields of a profile that name a warehouse. dbt's own `connection_info()` is not free of secrets."""

from __future__ import annotations

from pathlib import Path
from typing import Any

ALLOWED_FIELDS = (
    *("host", "server", "software_host", "cloud_host", "cloud_project_id", "port", "method", "driver", "secure"),
    *("account", "account_id", "role_arn", "cluster_id", "region", "region_name", "service", "sid"),
    *("database", "schema", "search_path"),
)


def connection_fields(credentials: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {"type": credentials.type}
    for name in ALLOWED_FIELDS:
        value = getattr(credentials, name, None)
        if isinstance(value, (str, int)) and value != "":
            fields[name] = getattr(value, "value", value)
    if credentials.type == "duckdb":
        attached = [
            _duckdb_database(item.path, item.alias, item.type or (getattr(item, "options", None) or {}).get("type"))
            for item in credentials.attach or []
        ]
        fields["databases"] = [_duckdb_database(credentials.path, None, None), *attached]
        # Queries start in the file that was opened, also when models are built in an attached one.
        fields["database"] = fields["databases"][0]["alias"] or fields.get("database")
        settings = getattr(credentials, "settings", None) or {}
        fields["search_path"] = f"{settings.get('search_path') or settings.get('schema') or ''},main"
        # The one field that can hold a credential. The task takes that out before it names a file.
        fields["external_root"] = str(getattr(credentials, "external_root", "."))
    elif credentials.type == "sqlite":
        fields["files"] = {schema: _absolute(path) for schema, path in credentials.schemas_and_paths.items()}
    return fields


def _duckdb_database(path: str, alias: str | None, kind: str | None) -> dict[str, str | None]:
    """Describe one DuckDB database.

    Only the path of a local file leaves here: any other can hold a token or a password.
    """
    scheme, has_scheme, rest = path.partition(":")
    kind = str(kind or "duckdb").lower()
    if has_scheme and scheme in ("md", "motherduck"):
        name = rest.partition("?")[0] or "my_db"
        return {"kind": "motherduck", "alias": alias or name, "name": name}
    if kind not in ("duckdb", "sqlite") or (has_scheme and "/" not in scheme):
        return {"kind": "other", "alias": alias}
    name = Path(path).name.lstrip(".").partition(".")[0]
    return {"kind": kind, "alias": alias or name, "name": name, "path": _absolute(path)}


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())
