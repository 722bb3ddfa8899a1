"""Two real users with the same settings, as under `run_as_user`."""

import json
import os
import tempfile
import traceback
from pathlib import Path

import pytest

from airflow_dql_lineage import settings
from airflow_dql_lineage.disk import write_atomically

ROOT, WORKER, OTHER = 0, 61001, 61002

pytestmark = pytest.mark.skipif(os.geteuid() != ROOT, reason="only root can become other users")


@pytest.fixture
def machine(monkeypatch):
    """A home for each user. pytest's own folders are closed to them."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        for user in (ROOT, WORKER, OTHER):
            make(Path(name, f"home-{user}"), user, 0o700)
        monkeypatch.setenv("AIRFLOW_HOME", f"{name}/airflow")
        monkeypatch.delenv("SUDO_UID", raising=False)
        yield Path(name)


def make(folder, owner, mode):
    folder.mkdir()
    os.chown(folder, owner, owner)
    folder.chmod(mode)
    return folder


def task(user, machine, name, **env):
    """Write a file of this name to the outbox and the cache. Gives each folder, and the files that the user finds."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.environ.update(env, HOME=str(machine / f"home-{user}"))
            os.setgroups([])
            os.setgid(user)
            os.setuid(user)
            for folder in (Path(settings.outbox()), settings.cache_dir()):
                write_atomically(folder / "v1" / name, b"")
            folders = (Path(settings.outbox()), settings.cache_dir())
            found = {str(one): sorted(file.name for file in (one / "v1").iterdir()) for one in folders}
            os.write(writer, json.dumps(found).encode())
        except BaseException:  # noqa: BLE001 - the fork must not go on as pytest
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with os.fdopen(reader) as answer:
        return json.load(answer)


def assert_each_keeps_their_own(machine, users):
    first = {user: task(user, machine, f"{user}-a") for user in users}
    for user in users:
        assert task(user, machine, f"{user}-b") == {folder: [f"{user}-a", f"{user}-b"] for folder in first[user]}
        for folder in first[user]:
            status = Path(folder, "v1").stat()
            assert (status.st_uid, status.st_mode & 0o777) == (user, 0o700)
    return first


@pytest.mark.parametrize("mode", [0o755, 0o777])
@pytest.mark.parametrize("worker", [WORKER, ROOT])
@pytest.mark.parametrize("worker_is_first", [True, False])
def test_users_who_share_airflows_home(machine, mode, worker, worker_is_first):
    make(machine / "airflow", worker, mode)
    folders = assert_each_keeps_their_own(machine, [worker, OTHER] if worker_is_first else [OTHER, worker])
    if worker_is_first:
        assert list(folders[worker]) == [f"{machine}/airflow/dql_lineage/{name}" for name in ("outbox", "cache")]


def test_users_who_share_a_volume_both_stay_on_it(machine, monkeypatch):
    for name in ("outbox", "cache_dir"):
        monkeypatch.setenv(f"AIRFLOW__DQL_LINEAGE__{name.upper()}", str(make(machine / name, ROOT, 0o1777)))
    folders = assert_each_keeps_their_own(machine, [WORKER, OTHER, ROOT])
    assert list(folders[WORKER]) == [f"{machine}/outbox", f"{machine}/cache_dir"]
    assert all(Path(folder).parent.name in ("outbox", "cache_dir") for folder in folders[OTHER])


def test_a_user_keeps_their_outbox_when_the_other_users_is_removed(machine):
    home = make(machine / "airflow", WORKER, 0o777)
    task(WORKER, machine, "theirs")
    task(OTHER, machine, "a")
    (home / "dql_lineage").rename(machine / "removed")
    assert list(task(OTHER, machine, "b").values()) == [["a", "b"]] * 2


def test_a_task_that_became_root_leaves_the_workers_folders_alone(machine):
    make(machine / "airflow", WORKER, 0o755)
    task(WORKER, machine, "theirs")
    assert list(task(ROOT, machine, "own", SUDO_UID=str(WORKER)).values()) == [["own"]] * 2


def test_a_spare_that_another_user_has_made_is_not_used(machine, monkeypatch):
    outbox = make(machine / "outbox", ROOT, 0o1777)
    monkeypatch.setenv("AIRFLOW__DQL_LINEAGE__OUTBOX", str(outbox))
    planted = make(outbox / f".user-{OTHER}", WORKER, 0o777)
    assert list(task(OTHER, machine, "a").values()) == [["a"]] * 2
    assert not list(planted.iterdir())
