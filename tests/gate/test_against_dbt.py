"""Edits generated projects at random, with real dbt as the judge of `diff`. GATE_EDITS sets how many edits."""

import os
import random
import re
import shutil
from collections import Counter
from contextlib import closing

import pytest

from tests.explore.made import cli, write
from tests.gate.generated import edited, generate
from tests.gate.judge import DuckDb, Postgres, put, without_digests
from tests.support.dbt import run_dbt

pytestmark = pytest.mark.slow

EDITS_PER_PROJECT = 20
MISSING = re.compile(
    r"not found|(column|relation|with name) \S+ does not exist|does not have a column|missing in (definition|contract)"
    r"|sniffing file|same number of (result )?columns|cannot be referenced before"
    r"|columns not in (target|source): \[\w"
)


class Trial:
    """One project in production."""

    def __init__(self, folder, project, warehouse, dbt):
        self.project, self.warehouse, self.dbt = project, warehouse, dbt
        self.old, self.new = put(folder / "old", project.files(), warehouse), folder / "new"
        self.events = write(folder / "events.jsonl", run_dbt(self.old).events)
        self.older_events = without_digests(self.events)
        assert not dbt(self.old, "compile")
        self.rows = self.contents(project, project)
        warehouse.save()

    def contents(self, project, names):
        names = [name for name in names if project[name].kind != "ephemeral"]
        return dict(zip(names, self.warehouse.query(*(f"select * from main.{name}" for name in names)), strict=True))

    def diff(self, old, style):
        # With a fresh compile and this option, `diff` starts no dbt of its own.
        return cli("diff", old, self.new, "--format", style, "--dataset-namespace", self.warehouse.namespace)

    def judge(self, project, edit):
        """What `diff` has got wrong about this edit, and what dbt made of it."""
        self.warehouse.restore()
        shutil.rmtree(self.new, ignore_errors=True)
        shutil.copytree(self.old / "target", self.new / "target")
        put(self.new, project.files(), self.warehouse)
        failures = self.dbt(self.new, "compile")
        answers = [self.diff(old, "text") for old in (self.events, self.older_events, self.old)[: 1 if failures else 3]]
        selected = set() if failures else set(re.findall(r"(\w+)(?:\s|$)", self.diff(self.old, "select").stdout))
        # What is upstream of every edited file comes out as it is in production.
        reached = project.downstream(name for name in self.project if project.get(name) != self.project[name])
        build = "build", "--no-write-json", "--select", " ".join(reached) or "nothing"
        failures = failures or self.dbt(self.new, *build)
        is_missing = any(map(MISSING.search, failures.values()))

        wrong = []
        # The digests bring the types of unchanged tables, which are shown in brackets and can show a retyping.
        told = [re.sub(r" \([A-Za-z ]+\)$", "", one.stdout, flags=re.MULTILINE) for one in answers[:2]]
        if told[0] != told[-1] and "retyped" not in told[0]:
            wrong.append(f"with digests diff says:\n{told[0]}and without them:\n{told[1]}")
        for answer in answers:
            if is_missing and answer.exit_code != 1:
                wrong.append(f"dbt fails with {failures}, and diff says:\n{answer.output}")
            # These are breaks although the build passes: the values are another type, or no longer there.
            is_silent = "retyped" in answer.stdout or edit.startswith(("drop seed", "rename seed"))
            if not failures and not is_silent and answer.exit_code != 0:
                wrong.append(f"dbt passes, and diff says:\n{answer.output}")
            if edit.startswith("reformat") and answer.stdout != "No changes.\n":
                wrong.append(f"nothing has changed, and diff says:\n{answer.output}")
        if edit.startswith("reformat") and selected & set(project):
            wrong.append(f"nothing has changed, and {selected} are selected")
        outcome = Counter({"missing" if is_missing else "other failure" if failures else "passed": 1})
        if "project" not in failures:
            if any(project[name].kind in ("incremental", "seed") for name in reached):
                failures = self.dbt(self.new, *build, "--full-refresh", "--exclude-resource-type", "test")
            rebuilt = self.contents(project, reached - project.downstream(failures))
            differing = {name for name, rows in rebuilt.items() if rows != self.rows[name]}
            if differing - selected:
                wrong.append(f"{differing - selected} differ, and the selection is {selected}")
            outcome.update(reached=len(rebuilt), selected=len(selected & set(rebuilt)), differing=len(differing))
        return [f"{edit}: {one}" for one in wrong], outcome


@pytest.mark.parametrize(("adapter", "usual_edits"), [("duckdb", 12), ("postgres", 6)])
def test_diff_agrees_with_dbt(adapter, usual_edits, dbt, tmp_path, request):
    edits, first = int(os.environ.get("GATE_EDITS", usual_edits)), int(os.environ.get("GATE_SEED", "0"))
    wrong, outcomes = [], Counter()
    for seed, start in enumerate(range(0, edits, EDITS_PER_PROJECT), first):
        rng, folder = random.Random(f"{adapter} {seed}"), tmp_path / str(seed)
        warehouse = DuckDb(folder) if adapter == "duckdb" else Postgres(request.getfixturevalue("postgres_url"))
        with closing(warehouse):
            trial = Trial(folder, generate(rng), warehouse, dbt)
            assert cli("diff", trial.events, trial.old).stdout == "No changes.\n"
            for _ in range(min(EDITS_PER_PROJECT, edits - start)):
                faults, outcome = trial.judge(*edited(rng, trial.project))
                wrong += [f"seed {seed}, {fault}" for fault in faults]
                outcomes += outcome
        print(f"{adapter}, to seed {seed}: {dict(outcomes)}", *wrong, sep="\n", flush=True)
    assert not wrong
    assert outcomes["missing"]
    assert outcomes["differing"]
