FROM apache/airflow:slim-3.3.2-python3.12

COPY --chown=airflow:0 . /tmp/airflow-dql-lineage
# Naming the image's own Airflow keeps pip from replacing it.
RUN pip install --no-cache-dir "apache-airflow==${AIRFLOW_VERSION}" "/tmp/airflow-dql-lineage[duckdb]"
