"""BigQuery's columns, from the API's `tables.get`. It starts no job, and also takes a wildcard such as `events_*`."""

from __future__ import annotations

from typing import Any

from ..lookup import Json, OneByOne, described, entry
from ..names import Name, quoted

# The API still uses legacy SQL's names.
_STANDARD_TYPES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}


class BigQueryLookup(OneByOne):
    # The client pastes a name into a URL.
    unsafe_marks = "/?#%\\`"
    type_attribute = "data_type"
    check_query = None

    def table(self, name: Name) -> list[Json]:
        table = self.adapter.connections.get_bq_table(*name)
        if not table.schema:
            raise LookupError("it is an external table whose files have not been read yet")
        # In a dataset that ignores letter case, the answer tells the stored spelling.
        stored = Name(name.database, table.dataset_id, table.table_id)
        found = entry(
            stored if stored.in_lower_case() == name.in_lower_case() else name,
            (described(field.name, _type_of(field.to_api_repr()), field.description) for field in table.schema),
            table.description,
        )
        return [{**found, "stats": {"num_rows": {"value": table.num_rows}}}]

    def is_missing(self, error: Exception) -> bool:
        return getattr(error, "code", None) == 404


def _type_of(field: dict[str, Any]) -> str:
    """A field of the API's schema, as DDL would spell its type."""
    kind: str = _STANDARD_TYPES.get(field["type"], field["type"])
    if kind == "STRUCT":
        members = (f"{_identifier(one['name'])} {_type_of(one)}" for one in field.get("fields", ()))
        kind += f"<{', '.join(members)}>"
    elif element := field.get("rangeElementType"):
        kind += f"<{element['type']}>"
    elif sizes := [str(field[size]) for size in ("maxLength", "precision", "scale") if field.get(size) is not None]:
        kind += f"({', '.join(sizes)})"
    return f"ARRAY<{kind}>" if field.get("mode") == "REPEATED" else kind


def _identifier(name: str) -> str:
    return name if name.isidentifier() else quoted(name, "`")
