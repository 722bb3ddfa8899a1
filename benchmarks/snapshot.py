"""Times `dql-lineage snapshot --out` on generated DQL projects: python -m benchmarks.snapshot 1000 10000"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

COMMAND = "from airflow_dql_lineage.cli.snapshot import snapshot; snapshot()"


def manifest(size: int) -> dict[str, Any]:
    """Ten blocks for each model and for each dashboard. Every fifth block reads the one before it."""
    blocks = {}
    for number in range(size):
        source = f'ref("Block {number - 1}")' if number % 5 == 4 else f"main.model_{number // 10}"
        sql = (
            f"with recent as (select * from {source} where day > ${{since}}) "
            "select day, region, sum(amount) as amount, count(distinct customer) as customer from recent group by 1, 2"
        )
        blocks[f"Block {number}"] = {"name": f"Block {number}", "status": "certified", "owner": "Sales", "sql": sql}
    names, tens = list(blocks), range(size // 10)
    models = [{"uniqueId": f"model.shop.model_{ten}", "name": f"model_{ten}", "schema": "main"} for ten in tens]
    dashboards = {
        f"app/{ten}": {"id": str(ten), "appId": "app", "blockIds": names[ten * 10 : ten * 10 + 10]} for ten in tens
    }
    return {
        "manifestVersion": 2,
        "blocks": blocks,
        "dashboards": dashboards,
        "apps": {"app": {}},
        "dbtImport": {"dbtDag": {"models": models}},
    }


def main(sizes: list[int]) -> None:
    spent = 0.0
    for size in sorted(sizes):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "dql-manifest.json").write_text(json.dumps(manifest(size)))
            subprocess.run([sys.executable, "-c", COMMAND, folder, "--out", f"{folder}/events.jsonl"], check=True)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        before, spent = spent, usage.ru_utime + usage.ru_stime
        print(f"{size} blocks: {spent - before:.1f} s of CPU, {usage.ru_maxrss // 1024} MiB at the peak")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [1000, 10000])
