"""The datasets of a Python step, from the forms in which its author gives them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from openlineage.client.facet_v2 import schema_dataset

from airflow_dql_lineage.lineage.file_names import file_dataset
from airflow_dql_lineage.lineage.identity import (
    UNKNOWN_TYPE,
    Dataset,
    DatasetNameError,
    Fields,
    check_identity,
    logical_namespace,
)
from airflow_dql_lineage.version import PRODUCER

# A string is a logical id, a path a local file, and a mapping holds the arguments of `Dataset`.
DatasetLike = Dataset | str | os.PathLike[str] | Mapping[str, Any]
Datasets = DatasetLike | Iterable[DatasetLike]


def given_datasets(given: Datasets | None) -> list[Dataset]:
    """Check them, and turn their fields into a facet. Logical ones have no namespace yet."""
    is_one = isinstance(given, Dataset | str | os.PathLike | Mapping)
    return [_checked(_dataset(one)) for one in ([given] if is_one else given or ())]  # type: ignore[union-attr]


class Places:
    """The emitter's `datasets`: where each logical id is."""

    def __init__(self, mapping: Mapping[str, DatasetLike] | None) -> None:
        self._places = {name: _checked(_dataset(place)) for name, place in (mapping or {}).items()}
        if not all(place.namespace for place in self._places.values()):
            raise DatasetNameError("Each value in `datasets` must be a Dataset(namespace, name) or a Path.")

    def locate(self, dataset: Dataset, job_namespace: str) -> Dataset:
        if dataset.namespace:
            return dataset
        if place := self._places.get(dataset.name):
            return replace(place, facets={**place.facets, **dataset.facets})
        return replace(dataset, namespace=logical_namespace(job_namespace))


def _dataset(given: object) -> Dataset:
    if isinstance(given, Dataset):
        return given
    if isinstance(given, str):
        return Dataset.logical(given)
    if isinstance(given, os.PathLike):
        return file_dataset(Path(given).expanduser(), Path.cwd())
    if isinstance(given, Mapping) and "name" in given and given.keys() <= {"namespace", "name", "fields", "facets"}:
        return Dataset(**{"namespace": "", **given})
    raise DatasetNameError(
        f"A {type(given).__name__} is no dataset. Give a Dataset(namespace, name), a Path, a logical id, "
        "or the .inputs or .outputs of sql_datasets()."
    )


def _checked(dataset: Dataset) -> Dataset:
    if not (isinstance(dataset.namespace, str) and isinstance(dataset.name, str) and dataset.name.strip()):
        raise DatasetNameError("A dataset's namespace and name must be text, and its name not empty.")
    check_identity(dataset.namespace, dataset.name)
    columns = [
        schema_dataset.SchemaDatasetFacetFields(str(name), UNKNOWN_TYPE if kind is None else str(kind), fields=None)
        for name, kind in _pairs(dataset.fields)
    ]
    schema = {"schema": schema_dataset.SchemaDatasetFacet(columns, producer=PRODUCER)} if columns else {}
    return Dataset(dataset.namespace, dataset.name, facets={**schema, **dataset.facets})


def _pairs(fields: Fields) -> list[tuple[object, object]]:
    if isinstance(fields, Mapping):
        return list(fields.items())
    pairs: list[tuple[object, object]] = []
    listed: Iterable[Any] = [fields] if isinstance(fields, str) else fields
    for one in listed:
        match one:
            case {"name": name}:
                pairs.append((name, one.get("type")))
            case [name, kind]:
                pairs.append((name, kind))
            case str():
                pairs.append((one, None))
            case _:
                raise DatasetNameError("A dataset's fields must be names, (name, type) pairs, or a mapping of the two.")
    return pairs
