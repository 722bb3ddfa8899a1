"""Gives each user a folder of their own, where several share one setting, as under Airflow's `run_as_user`.

What we write is private, so two users cannot work in one folder. The first keeps it, and each other gets a spare.
"""

import os
from pathlib import Path

SPARE_PREFIX = ".user-"


def own_folder(usual: Path, base: Path, *elsewhere: Path) -> Path:
    """`usual`, unless it is another user's. Then a folder inside it, or the first of `elsewhere` that can be made.

    A user who has a spare stays with it, since events may wait there. `base` is the folder that the setting names.
    """
    spares = [spare for spare in (usual / f"{SPARE_PREFIX}{os.geteuid()}", *elsewhere) if not _is_planted(spare)]
    choices = [spare for spare in spares if _exists(spare)] + ([] if _is_taken(usual, base) else [usual]) + spares
    return next((folder for folder in choices if _is_open(folder, base)), usual)


def _is_planted(spare: Path) -> bool:
    """Whether another user has made this spare and left it open, and so could change what we keep there."""
    return _exists(spare) and (status := spare.stat()).st_uid != os.geteuid() and bool(status.st_mode & 0o022)


def _is_taken(folder: Path, base: Path) -> bool:
    """Whether only other users have folders in it, as on a volume to which all may write."""
    try:
        inside = [one for one in folder.iterdir() if one.name != "lost+found" and one.name[0] != "." and one.is_dir()]
    except OSError:
        return False
    return bool(inside) and not any(_is_open(one, base) for one in inside)


def _is_open(folder: Path, base: Path) -> bool:
    """Whether no other user keeps us from using the folder, or from making it."""
    user, nearest = os.geteuid(), _nearest(folder)
    status = nearest.stat()
    if status.st_uid == user:
        return True
    if user != 0:
        return os.access(nearest, os.R_OK | os.W_OK | os.X_OK)
    # Root can enter any folder, but its files there would lock the owner out. The base's owner is taken for root
    # itself, as which a network disk may show it, unless that user has only become root for this task.
    is_root = status.st_uid == _nearest(base).stat().st_uid and str(status.st_uid) != os.environ.get("SUDO_UID")
    return is_root or bool(status.st_mode & 0o077)


def _nearest(folder: Path) -> Path:
    return next(one for one in (folder, *folder.parents) if _exists(one))


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - Path.exists raises inside a closed folder
