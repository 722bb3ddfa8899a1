"""Loads this folder as a package of its own, since dbt's environment need not hold ours."""

import gc
import importlib
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    # Importing dbt and parsing allocate much and free little. The collector is switched on again for the run.
    gc.disable()
    folder = Path(__file__).resolve().parent
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != folder]
    package = sys.modules["dql_lineage_driver"] = types.ModuleType("dql_lineage_driver")
    package.__path__ = [str(folder)]
    importlib.import_module("dql_lineage_driver.main").main(channel_fd=int(sys.argv[1]))
