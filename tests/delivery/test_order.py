import random
from collections import Counter

import pytest

from airflow_dql_lineage.delivery.entry import Entry
from airflow_dql_lineage.delivery.order import Plan


def entry(job, run, parent=None, reads=(), writes=()):
    facets = {"parent": {"run": {"runId": parent}}} if parent else {}
    event = {"job": {"namespace": "n", "name": job}, "run": {"runId": run, "facets": facets}}
    for side, names in {"inputs": reads, "outputs": writes}.items():
        event[side] = [{"namespace": "db", "name": str(name)} for name in names]
    return Entry.new(event, 1)


def must_precede(earlier, later):
    return earlier < later and (
        earlier.job == later.job or earlier.run in (later.run, later.parent) or earlier.parent == later.run
    )


def must_precede_by_dataset(earlier, later, datasets):
    (reads, writes), (later_reads, later_writes) = datasets[earlier], datasets[later]
    is_first = reads - {name for other, named in datasets.items() if other < earlier for name in named[0] | named[1]}
    return earlier < later and ((writes | is_first) & (later_reads | later_writes) or reads & later_writes)


def ready(plan):
    return list(iter(plan.take, None))


@pytest.mark.parametrize("seed", range(30))
def test_any_schedule_with_failures_keeps_the_order_and_ends(seed):
    dice = random.Random(seed)
    runs = [(f"job{dice.randrange(8)}", f"run{n}", f"run{dice.randrange(n)}" if n % 3 else None) for n in range(20)]
    datasets = {}
    for _ in range(80):
        # 40 inputs are more than a name can list.
        reads = set(dice.sample(range(40), dice.choices([0, 1, 3, 40], [10, 10, 10, 1])[0]))
        writes = set(dice.sample(range(40), dice.randrange(2)))
        datasets[entry(*dice.choice(runs), reads, writes)] = reads, writes
    entries = list(datasets)
    own, backlog = set(dice.sample(entries, 3)), set(dice.sample(entries, dice.choice([0, 5, 80])))
    plan, flying, done = Plan(entries, own, backlog), [], set()
    while len(plan):
        if dice.random() < 0.6 and (taken := plan.take(any_one=dice.random() < 0.2)):
            assert taken not in done
            assert all(other in done for other in entries if must_precede(other, taken))
            assert not [other for other in set(entries) - done if must_precede_by_dataset(other, taken, datasets)]
            flying.append(taken)
        elif flying:
            landed = flying.pop(dice.randrange(len(flying)))
            if dice.random() < 0.3:
                plan.offer(landed)
            else:
                plan.finish(landed)
                done.add(landed)
    assert done >= own | backlog


def test_the_readers_of_a_table_go_side_by_side_after_the_first():
    first, *others = [entry(f"job{n}", f"run{n}", reads=["source"], writes=[n]) for n in range(4)]
    plan = Plan([first, *others], (), {first, *others})
    assert ready(plan) == [first]
    plan.finish(first)
    assert ready(plan) == others


def test_a_reader_waits_for_no_other_reader_in_the_backlog_but_the_first():
    *older, own = [entry(f"job{n}", f"run{n}", reads=["source"]) for n in range(4)]
    assert Plan([*older, own], {own}, ()).ahead_of_own == {older[0]}


def test_an_event_that_goes_out_of_turn_takes_no_other_along():
    start, end = entry("model", "1", writes=["t"]), entry("model", "1", writes=["t"])
    first, second = entry("a", "2", reads=["t"]), entry("b", "3", reads=["t"])
    plan = Plan([start, end, first, second], (), {start, end, first, second})
    assert (ready(plan), plan.out_of_turn(Counter(), {start})) == ([start], first)
    plan.finish(first)
    assert ready(plan) == []
    plan.finish(start)
    assert ready(plan) == [end]
    plan.finish(end)
    assert ready(plan) == [second]


def test_the_longest_name_fits_a_file_system():
    assert (
        len(max((entry("job", "1", "2", reads=range(n)).name for n in range(50)), key=len) + "999999999.reason") < 255
    )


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
