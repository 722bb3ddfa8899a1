"""The run that this process is part of. Airflow is asked only where it is loaded already.

This is the one module outside `airflow/` and `cli/` that imports from `airflow/`.
"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from airflow_dql_lineage import settings
from airflow_dql_lineage.lineage.events import Parent
from airflow_dql_lineage.lineage.masking import Masker

if TYPE_CHECKING:
    from airflow_dql_lineage.airflow.provider import AirflowTask

log = logging.getLogger(__name__)


def current_task() -> AirflowTask | None:
    """The Airflow task that runs this code, if one does."""
    if not settings.airflow_is_loaded():
        return None
    from airflow_dql_lineage.airflow.provider import AirflowTask

    return AirflowTask.current()


def current_masker() -> Masker:
    """A masker for the secrets that Airflow knows by now, if it is loaded."""
    if not settings.airflow_is_loaded():
        return Masker()
    from airflow_dql_lineage.airflow.redaction import mask_known_secrets

    return Masker.without_project(mask_known_secrets)


def parent_in_environment() -> Parent | None:
    """The run in OPENLINEAGE_PARENT_ID, which a task sets for a script or a container."""
    try:
        return Parent.parse(text) if (text := settings.client_setting("PARENT_ID")) else None
    except ValueError as error:
        log.warning("OPENLINEAGE_PARENT_ID is not used: %s.", error)
        return None
