"""Time `diff` on a large project that dbt has compiled, before and after a pull request.

    python -m benchmarks.diff --work DIR [--models N] [--edits N]

The pull request changes an expression in some models, and adds a column to as many.
The events are made from dbt's manifest and the known columns, without a build.
They and the compiles stay in DIR for the next run.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.explore import REPEATS, make_events, measure
from benchmarks.make_project import generate


def pull_request(files: dict[str, str], edits: int) -> dict[str, str]:
    rng = random.Random(0)
    chosen = rng.sample([path for path, text in files.items() if "coalesce(" in text], edits)
    recomputed = {path: files[path].replace("coalesce(", "least(", 1) for path in chosen[::2]}
    widened = {path: re.sub(r"coalesce\(", r"1 as added, \g<0>", files[path], count=1) for path in chosen[1::2]}
    return files | recomputed | widened


def start_compile(folder: Path, files: dict[str, str]) -> subprocess.Popen[bytes]:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    env = os.environ | {"CASE_DB": str(folder / "warehouse.duckdb")}
    return subprocess.Popen([Path(sys.executable).with_name("dbt"), "--quiet", "compile"], cwd=folder, env=env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="a folder for scratch files")
    parser.add_argument("--models", type=int, default=2000, metavar="N")
    parser.add_argument("--edits", type=int, default=10, metavar="N", help="how many models the pull request edits")
    args = parser.parse_args()
    work = args.work.absolute() / f"{args.models}-{args.edits}"
    old, new, events = work / "old", work / "new", work / "events.jsonl"
    os.environ.update(DBT_SEND_ANONYMOUS_USAGE_STATS="false", CASE_DB=str(new / "warehouse.duckdb"))
    if not (new / "target" / "run_results.json").exists():
        files, start = generate(args.models, seed=0), time.perf_counter()
        compiles = [start_compile(old, files), start_compile(new, pull_request(files, args.edits))]
        if any([process.wait() for process in compiles]):  # noqa: C419 - both are waited for
            sys.exit("dbt compile failed")
        print(f"dbt compiled both, side by side, in {time.perf_counter() - start:.0f} s")
    undigested = work / "without-digests.jsonl"
    if not undigested.exists():
        make_events(args.models, old, events, json.loads((old / "target" / "manifest.json").read_bytes()))
        undigested.write_bytes(re.sub(rb'"query_digest": "\w+", ', b"", events.read_bytes()))
    print(f"Medians of {REPEATS}, on {os.cpu_count()} cores")
    measure("production's events and a project", "diff", events, new)
    measure("the same, with no model's digest", "diff", undigested, new)
    measure("two projects, with the selection", "diff", old, new, "--format", "select")


if __name__ == "__main__":
    main()
