"""Everything that imports Airflow: operators, extractor, settings and provider info."""
