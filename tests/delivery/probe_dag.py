"""Tasks that use the outbox as the dbt operators do, without dbt."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from airflow.providers.common.compat.sdk import DAG, BaseOperator
from airflow.providers.openlineage.extractors import OperatorLineage
from airflow.providers.openlineage.plugins import listener
from airflow.providers.openlineage.plugins.macros import lineage_job_name, lineage_job_namespace, lineage_run_id
from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from openlineage.client.facet_v2 import parent_run
from openlineage.client.uuid import generate_new_uuid

from airflow_dql_lineage.airflow.outbox import delivering, protect_task_events


class Probe(BaseOperator):
    def execute(self, context):
        namespace, name, run_id = (
            lineage_job_namespace(),
            lineage_job_name(context["ti"]),
            lineage_run_id(context["ti"]),
        )
        parent = parent_run.ParentRunFacet(parent_run.Run(run_id), parent_run.Job(namespace, name))
        run, job = Run(str(generate_new_uuid()), {"parent": parent}), Job(namespace, f"{name}.node")
        with delivering(run_id, context["ti"].start_date) as client:
            for state in (RunState.START, RunState.COMPLETE):
                now = datetime.now(UTC).isoformat()
                client.emit(RunEvent(eventType=state, eventTime=now, run=run, job=job))

    def get_openlineage_facets_on_start(self):
        protect_task_events()
        return OperatorLineage()

    def get_openlineage_facets_on_complete(self, task_instance):
        return self.get_openlineage_facets_on_start()


with DAG("probe", start_date=datetime(2026, 1, 1, tzinfo=UTC), schedule=None):
    Probe(task_id="first") >> Probe(task_id="second")


class ProbeWhoseClockStepsBack(Probe):
    def execute(self, context):
        super().execute(context)
        # The listener takes the time of the task's end from here.
        listener.timezone = SimpleNamespace(utcnow=lambda: datetime.now(UTC) - timedelta(hours=1))


with DAG("hurried", start_date=datetime(2026, 1, 1, tzinfo=UTC), schedule=None):
    ProbeWhoseClockStepsBack(task_id="task", execution_timeout=timedelta(seconds=4))
