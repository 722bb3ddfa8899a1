import random

import pytest

from airflow_dql_lineage.delivery.entry import Entry
from airflow_dql_lineage.delivery.plan import Plan


def entry(job, run, parent=None):
    facets = {"parent": {"run": {"runId": parent}}} if parent else {}
    return Entry.new({"job": {"namespace": "n", "name": job}, "run": {"runId": run, "facets": facets}}, 1)


def must_precede(earlier, later):
    return earlier < later and (
        earlier.job == later.job or earlier.run in (later.run, later.parent) or earlier.parent == later.run
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_schedule_with_failures_keeps_the_order_and_ends(seed):
    dice = random.Random(seed)
    runs = [(f"job{dice.randrange(8)}", f"run{n}", f"run{dice.randrange(n)}" if n % 3 else None) for n in range(20)]
    entries = [entry(*dice.choice(runs)) for _ in range(80)]
    own, backlog = set(dice.sample(entries, 3)), set(dice.sample(entries, dice.choice([0, 5, 80])))
    plan, flying, done = Plan(entries, own, backlog), [], set()
    while len(plan):
        if dice.random() < 0.6 and (taken := plan.take(any_one=dice.random() < 0.2)):
            assert taken not in done
            assert all(other in done for other in entries if must_precede(other, taken))
            flying.append(taken)
        elif flying:
            landed = flying.pop(dice.randrange(len(flying)))
            if dice.random() < 0.3:
                plan.offer(landed)
            else:
                plan.finish(landed)
                done.add(landed)
    assert done >= own | backlog


def test_own_events_and_what_they_follow_go_first():
    other, older, own = entry("other", "1"), entry("mine", "2"), entry("mine", "3")
    plan, order = Plan([other, older, own], {own}, {other, older}), []
    while taken := plan.take():
        order.append(taken)
        plan.finish(taken)
    assert order == [older, own, other]


def test_an_event_of_another_live_task_is_left_to_it():
    theirs, own = entry("other", "1"), entry("mine", "2")
    plan = Plan([theirs, own], {own}, ())
    assert [plan.take(), plan.take()] == [own, None]
