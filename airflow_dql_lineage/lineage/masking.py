"""Takes secrets and the values of enums out of events. Every producer does this here, before an event is stored.

A text is masked by what it is, and not by its facet, so the facets still join. docs/secrets.md has the rules.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cache, partial
from itertools import count
from operator import is_
from typing import Any, Self, TypeVar

import attrs
from openlineage.client import event_v2
from openlineage.client import run as event_v1

from airflow_dql_lineage.dbt.profiles import MASK
from airflow_dql_lineage.dbt.secrets import ProjectSecrets
from airflow_dql_lineage.dbt.spellings import LONGEST_WORD, mask_all_but_words
from airflow_dql_lineage.lineage.events import NodeRun
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.urls import namespace_part

Item = TypeVar("Item")
Mask = Callable[[str], str]

_DATASETS = (event_v2.Dataset, event_v1.Dataset)
_FACET_HOLDERS = ("facets", "inputFacets", "outputFacets")
_FILE_STORES = re.compile(r"(file|s3|gs|r2|az|abfss?|wasbs?|hdfs|https?|s?ftp)\b")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_PLAIN_NAME = re.compile(r"[\w$#. -]*")

_QUOTED, _ESCAPED = r"'(?:[^']|'')*+'", r"'(?:[^'\\]|\\.)*+'\s*=\s*-?\d+"
# ClickHouse numbers its values, and alone escapes quotes with a backslash. MySQL also has SET.
_VALUES = rf"\(\s*(?:{_ESCAPED}(?:\s*,\s*{_ESCAPED})*+|{_QUOTED}(?:\s*,\s*{_QUOTED})*+)\s*\)"
_ENUM = r"(?is)\b(enum\d*|set(?=\s*\(\s*'))\s*"
_ENUM_IN_SQL = re.compile(_ENUM + _VALUES)
# Values that are listed in an unknown way take the rest of the type with them.
_ENUM_IN_TYPE = re.compile(rf"{_ENUM}(?:{_VALUES}|\(.*)")

# The kinds of text, by facet and field. "" is outside of any facet. The rest is free text, or a name where its
# OpenLineage class exempts it from masking. Our own fixed words are labels, which no ordinary password garbles.
# A receiver refuses an event whose times or enums it cannot parse, so those are fixed.
_ASSERTION = dict.fromkeys(("name", "assertion", "type", "status", "severity", "contentType"), "label")
_TRANSFORMATION = ("transformationType", "type", "subtype", "description")
_KINDS: dict[str, dict[str, str]] = {
    "": {"namespace": "namespace", "name": "node_id"},
    "schema": {"name": "column", "type": "type"},
    "columnLineage": {"field": "column", **dict.fromkeys(_TRANSFORMATION, "label")},
    "dataQualityAssertions": {**_ASSERTION, "column": "column"},
    "test": _ASSERTION,
    "tags": {"key": "label", "value": "label", "source": "label", "field": "column"},
    "ownership": {"name": "label"},
    "dataSource": {"name": "namespace", "uri": "namespace"},
    "externalQuery": {"externalQueryId": "name", "source": "namespace"},
    "extractionError": {"task": "node_id", "errorMessage": "expression"},
    "unresolvedColumns": {"names": "column"},
    "sql": {"dialect": "name"},
    "lifecycleStateChange": {"lifecycleStateChange": "fixed", "namespace": "namespace", "name": "label"},
    "dbt_node": {"unique_id": "node_id", "alias": "name", "schema": "name", "database": "name"},
    "dbt_summary": dict.fromkeys(("failed", "warned", "skipped"), "node_id"),
    "dbt_target": {"id": "fixed", "project_name": "name", "name": "label"},
    "dbt_skipped": {"unique_id": "node_id", "parents": "node_id", "namespace": "namespace", "name": "name"},
    "dbt_exposures": {"unique_id": "name", "name": "name", "type": "label", "owners": "label"},
}
# The facets whose other texts are not free.
_DEFAULT_KINDS = {
    **dict.fromkeys(("dbt_node", "dbt_model", "dbt_result", "jobType", "processing_engine"), "label"),
    **dict.fromkeys(("dbt_resource", "dbt_hook", "dbt_run", "dbt_summary"), "name"),
    "datasetType": "label",
    **dict.fromkeys(("nominalTime", "dbt_project", "dbt_skipped"), "fixed"),
}
# The run above was named by another producer.
_UNTOUCHED_FACETS = ("parent",)


class Masker:
    """Gives masked copies of events. It remembers each text's answer, so make it once the secrets are known.

    :param in_text: Takes every secret out of a text.
    :param in_name: Takes those out of a name that were put there, and are not there by chance.
    :param is_hand_written: Whether a column's name that looks like an expression is one that somebody chose.
    """

    def __init__(
        self,
        in_text: Mask = str,
        in_name: Mask = str,
        is_hand_written: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._is_hand_written = is_hand_written
        self._text, self._name = cache(in_text), cache(in_name)
        kinds: dict[str, Mask] = {
            "label": self.label,
            "namespace": self._namespace,
            "local_path": self._local_path,
            "node_id": self.node_id,
            "column": self._column,
            "type": self._type,
            "expression": self._expression,
        }
        self._masks: dict[str, Mask] = {"fixed": str, "text": self._text, "name": self._name}
        self._masks |= {kind: cache(mask) for kind, mask in kinds.items()}
        # For each dataset, the new names of its masked columns.
        self._renamed: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)

    @classmethod
    def of(cls, secrets: ProjectSecrets) -> Self:
        return cls(secrets.in_text, secrets.in_name, secrets.is_quoted_identifier)

    @classmethod
    def without_project(cls, mask: Mask) -> Self:
        """A masker for code that has no dbt project. In names, only a secret that is one plain word stays."""
        return cls(mask, partial(mask_all_but_words, mask))

    def apply(self, item: Item) -> Item:
        """Mask an event, a dataset, a list of these, or free text."""
        masked: Item = self._walk(item, "", "text", ("", ""))
        return masked

    def run(self, run: NodeRun) -> NodeRun:
        return replace(
            run,
            name=self.node_id(run.name),
            inputs=self.apply(run.inputs),
            targets=self.apply(run.targets),
            job_facets=self.facets(run.job_facets),
            run_facets=self.facets(run.run_facets),
            result_facets=self.facets(run.result_facets),
        )

    def facets(self, facets: Mapping[str, Any], dataset: tuple[str, str] = ("", "")) -> dict[str, Any]:
        return {
            name: facet if name in _UNTOUCHED_FACETS else self._walk(facet, name, "text", dataset)
            for name, facet in facets.items()
        }

    def leaves_alone(self, datasets: Iterable[Dataset], columns: Iterable[str]) -> bool:
        """Whether none of these names has anything to be masked."""
        plain = [event_v2.Dataset(one.namespace, one.name) for one in datasets]
        return self.apply(plain) is plain and all(self._masks["column"](name) == name for name in columns)

    def node_id(self, text: str) -> str:
        """Mask a node's id. That of a generic test holds the test's arguments, and so counts as a label."""
        return self.label(text) if text.startswith("test.") else self._name(text)

    def label(self, text: str) -> str:
        """Mask a tag, an owner or the like. Only a secret that is one plain word can be there by chance, and stays."""
        text = self._name(text)
        if self._text(text) == text:
            return text
        words = [word for word in _WORD.findall(text) if len(word) <= LONGEST_WORD and self._text(word) != word]
        parts = re.split(f"({'|'.join(sorted(words, key=len, reverse=True))})", text) if words else [text]
        return "".join(part if place % 2 else self._text(part) for place, part in enumerate(parts))

    def _walk(self, item: Any, facet: str, kind: str, dataset: tuple[str, str]) -> Any:
        if type(item) is str:
            masked = self._masks[kind](item)
            if masked == item:
                return item
            return self._distinct(dataset, item, masked) if kind == "column" else masked
        if isinstance(item, list | tuple):
            members = [self._walk(member, facet, kind, dataset) for member in item]
            return item if all(map(is_, members, item)) else members
        if isinstance(item, dict):
            return _unless_same(self._mapping(item, facet, kind, dataset), item)
        return self._object(item, facet, dataset)

    def _mapping(self, item: dict[Any, Any], facet: str, kind: str, dataset: tuple[str, str]) -> dict[Any, Any]:
        if kind == "by_column":
            return {
                self._walk(column, facet, "column", dataset): self._walk(value, facet, "text", dataset)
                for column, value in item.items()
            }
        if facet == "columnLineage" and "field" in item:
            dataset = item.get("namespace", ""), item.get("name", "")
        return {
            self._walk(key, facet, "label", dataset): self._field(value, facet, _kind(facet, key), dataset)
            for key, value in item.items()
        }

    def _object(self, item: Any, facet: str, dataset: tuple[str, str]) -> Any:
        fields, is_dataset = _fields(type(item), facet)  # type: ignore[arg-type]
        if is_dataset:
            dataset = item.namespace, item.name
        result = item
        for name, kind in fields:
            value = getattr(item, name)
            # Most fields are unset, or hold a text with nothing to mask.
            if value is None or (type(value) is str and kind in self._masks and self._masks[kind](value) == value):
                continue
            if (masked := self._field(value, facet, kind, dataset)) is not value:
                result = copy(item) if result is item else result
                # Past the class's validators, which would parse each time and id again.
                object.__setattr__(result, name, masked)
        return result

    def _field(self, value: Any, facet: str, kind: str, dataset: tuple[str, str]) -> Any:
        if kind == "facets":
            return _unless_same(self.facets(value, dataset), value)
        if kind == "dataset_name":
            kind = "local_path" if dataset[0] == "file" else "label" if _FILE_STORES.match(dataset[0]) else "name"
        return self._walk(value, facet, kind, dataset)

    def _distinct(self, dataset: tuple[str, str], column: str, masked: str) -> str:
        """A masked column's name in its dataset. Those that differ only in a secret are numbered in schema order."""
        renamed = self._renamed[dataset]
        if column not in renamed:
            renamed[column] = next(name for name in _numbered(masked) if name not in renamed.values())
        return renamed[column]

    def _local_path(self, path: str) -> str:
        """Mask a file's name. Unless it is absolute, it begins with a project's, which is masked as in a node's id."""
        project, slash, rest = path.partition("/")
        return self._name(project) + slash + self.label(rest) if slash else self.label(path)

    def _namespace(self, namespace: str) -> str:
        """Mask a namespace. The stars are spelled in hex, since Marquez refuses them there."""
        scheme, mark, place = namespace.rpartition("://")
        return scheme + mark + self._name(place).replace(MASK, namespace_part(MASK))

    def _column(self, name: str) -> str:
        if _PLAIN_NAME.fullmatch(name):
            return self._name(name)
        masked = self._expression(name)
        return name if masked != name and self._is_hand_written(name) else masked

    def _expression(self, text: str) -> str:
        return self._text(_ENUM_IN_SQL.sub(r"\1", text))

    def _type(self, text: str) -> str:
        """Drop an enum's values from a type, and mask the fields of a struct as columns."""
        bare = self._name(_ENUM_IN_TYPE.sub(r"\1", text))
        return re.sub(r'"((?:[^"]|"")*+)"', lambda quoted: f'"{self._column(quoted[1])}"', bare)


def _kind(facet: str, field: str, is_exempt: bool = False) -> str:
    if facet == "columnLineage" and field in ("fields", "namespace", "name"):
        return {"fields": "by_column", "namespace": "namespace", "name": "dataset_name"}[field]
    if not facet and field in _FACET_HOLDERS:
        return "facets"
    return _KINDS.get(facet, {}).get(field) or _DEFAULT_KINDS.get(facet) or ("name" if is_exempt else "text")


@cache
def _fields(kind: type, facet: str) -> tuple[list[tuple[str, str]], bool]:
    """A class's fields, each with its kind of text, and whether the class names a dataset."""
    names = [name for name in (attrs.fields_dict(kind) if attrs.has(kind) else ()) if not name.startswith("_")]
    exempt = [name for held in ("", "_base", "_additional") for name in getattr(kind, f"{held}_skip_redact", ())]
    is_dataset = issubclass(kind, _DATASETS) or (facet == "columnLineage" and "field" in names)
    return [
        (name, "dataset_name" if is_dataset and name == "name" else _kind(facet, name, name in exempt))
        for name in names
    ], is_dataset


def _unless_same(new: dict[Any, Any], old: Any) -> Any:
    """The old mapping if the new one holds the same, so that what has not changed is not copied."""
    return old if new.keys() == old.keys() and all(map(is_, new.values(), old.values())) else new


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in count(2))
