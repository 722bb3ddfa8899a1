"""Fetches a profile's Airflow connection, which only a running task may do."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook

from airflow_dql_lineage.dbt.errors import DbtProfileError
from airflow_dql_lineage.dbt.invocation import Invocation


@contextmanager
def with_connection(invocation: Invocation) -> Iterator[Invocation]:
    """The invocation with a profile made from its connection, or as it is if it names none."""
    conn_id = invocation.profile.conn_id
    if conn_id is None:
        yield invocation
        return
    from airflow_dql_lineage.dbt.connection_profiles import SUPPORTED, target_from_connection, with_target

    try:
        connection = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise DbtProfileError(f"Missing connection: Airflow has none named '{conn_id}'. Add it. {SUPPORTED}") from None
    with with_target(invocation, target_from_connection(connection, invocation.profile.profile_args)) as connected:
        yield connected
