"""Sends the lineage events that an outage left in the outbox, without waiting for the next dbt task.

It fails while events still wait or any are set aside. `dql-lineage outbox status` shows which, and why.

The task sees only the outbox of the worker that runs it. With several workers, point `[dql_lineage] outbox` at a shared
volume or an object store.
"""

from datetime import UTC, datetime, timedelta

from airflow.providers.common.compat.sdk import DAG, task

with DAG(
    dag_id="replay_outbox",
    doc_md=__doc__,
    schedule=timedelta(minutes=15),
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    tags=["lineage"],
):

    @task
    def replay() -> None:
        from airflow_dql_lineage.airflow.outbox import replay_outbox

        replay_outbox()

    replay()
