"""Loads this folder as a package of its own, since dbt's environment need not hold ours."""

import importlib
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != folder]
    package = sys.modules["dql_lineage_driver"] = types.ModuleType("dql_lineage_driver")
    package.__path__ = [str(folder)]
    importlib.import_module("dql_lineage_driver.main").main(channel_fd=int(sys.argv[1]))
