"""Run in a mount namespace of its own, with a folder to put a small disk on. Fails by assertion."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from nodeward.daemon.store.sqlite import SqliteStore, StoreError
from tests.cli.support import CLUSTER_ID
from tests.daemon.records import commit, with_machines


def fill(path):
    with pytest.raises(OSError, match="No space"), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def saved(path):
    with closing(SqliteStore(path)) as store:
        return store.load(CLUSTER_ID, 0)


def main(disk):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
    path, filler = disk / "state.db", disk / "filler"
    few, many = with_machines(2), with_machines(50)
    store = SqliteStore(path)
    commit(store, None, few)

    fill(filler)
    with pytest.raises(StoreError, match="the disk is full; free some space"):
        commit(store, few, many)
    assert store.load(CLUSTER_ID, 0) == few
    filler.unlink()
    commit(store, few, many)
    assert saved(path) == many

    # Moved away, the files keep their space, so that the new one cannot be made at first.
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").rename(disk / f"old{suffix}")
    fill(filler)
    with pytest.raises(StoreError, match="the disk is full"):
        commit(store, many, many)
    filler.unlink()
    commit(store, many, many)
    store.close()
    assert saved(path) == many

    fill(filler)
    with pytest.raises(StoreError, match="the disk is full"):
        SqliteStore(path)
    filler.unlink()
    assert saved(path) == many
    print("nothing was lost")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
