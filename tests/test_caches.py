import os
import subprocess
import sys
import time

from airflow_dql_lineage.caches import READY, UNUSED_SECONDS, build_once, cache_key, prune, read_cached, write_cached

BUILD = """
import sys
from pathlib import Path
from airflow_dql_lineage.caches import build_once

folder = Path(sys.argv[1])
def build(_lock):
    (folder / "content").write_bytes(b"x" * 100)
    if sys.argv[2] == "building":
        print(flush=True), input()
build_once(folder, build)
print(flush=True), input()
"""


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_the_files_used_last_stay_within_the_size(tmp_path):
    first, second, third, fourth = (tmp_path / f"{cache_key(number)}.json" for number in range(4))
    for seconds, file in ((30, first), (20, second), (10, third)):
        write_cached(file, b"x" * 100, 300)
        age(file, seconds)
    read_cached(first)
    write_cached(fourth, b"x" * 100, 300)
    assert set(tmp_path.iterdir()) == {first, third, fourth}


def test_what_has_long_been_unused_goes_and_what_is_not_ours_stays(tmp_path):
    old, new, users = tmp_path / cache_key(1), tmp_path / cache_key(2), tmp_path / "my environment"
    for path in (old, users):
        path.mkdir()
        age(path, UNUSED_SECONDS + 60)
    write_cached(new, b"larger than the whole cache", 1)
    assert {path for path in tmp_path.iterdir() if path.suffix != ".lock"} == {new, users}


def test_beside_built_folders_all_of_a_users_files_stay_and_another_user_can_read_the_mark(tmp_path):
    users = tmp_path / "2025010112000000.tar.gz"
    users.touch()
    age(users, UNUSED_SECONDS + 60)
    built = build_once(tmp_path / cache_key(1), lambda _: None, 1)
    assert users.exists()
    assert (built / READY).stat().st_mode & 0o004


def test_a_folder_is_not_pruned_while_it_is_built_or_used(tmp_path):
    states = {tmp_path / cache_key(state): state for state in ("building", "using")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    others = [subprocess.Popen([sys.executable, "-c", BUILD, *one], **pipes) for one in states.items()]
    try:
        for other in others:
            other.stdout.readline()
        for path in (*states, *tmp_path.glob(f"*/{READY}")):
            age(path, UNUSED_SECONDS + 60)
        write_cached(tmp_path / cache_key("new"), b"x", 1)
        assert all((folder / "content").exists() for folder in states)
    finally:
        for other in others:
            other.kill()
            other.communicate()
    prune(tmp_path, 1)
    assert [path.name for path in tmp_path.iterdir()] == [cache_key("new")]
