"""dbt has no flag for where packages and their lock file go, and the project folder is not ours to write to."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any


def keep_outside_project(folder: str) -> None:
    from dbt.cli import requires
    from dbt.task import deps

    load_project, lock_file_name = requires.load_project, deps.PACKAGE_LOCK_FILE_NAME

    def load_project_with_our_packages(*args: Any, **kwargs: Any) -> Any:
        project = load_project(*args, **kwargs)
        project.packages_install_path = str(Path(folder, "dbt_packages"))
        return project

    requires.load_project = load_project_with_our_packages
    # dbt appends this to the project's root, which is our working directory.
    deps.PACKAGE_LOCK_FILE_NAME = os.path.relpath(Path(folder, lock_file_name).resolve())
