"""Loaded by the Python processes that tests start.

Airflow and dbt would otherwise spend up to a fifth of their short lives in the garbage collector.
"""

import gc

gc.set_threshold(100_000)
