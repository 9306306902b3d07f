"""Other people's files, which some tests read and which are not part of the project."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("NODEWARD_SHARED") or Path(__file__).parents[2] / "shared")


def shared(name):
    """Returns the path of `name` in the shared folder. It skips the test only if that whole folder is absent."""
    if not FOLDER.is_dir():
        pytest.skip(f"there is no {FOLDER}; NODEWARD_SHARED names the folder that holds {name}")
    assert (FOLDER / name).exists(), f"{FOLDER} does not hold {name}"
    return FOLDER / name
