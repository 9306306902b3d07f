import asyncio
import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from nodeward.core.model.state import Switches
from nodeward.core.restore import restored
from nodeward.daemon.store.files import back_up
from nodeward.daemon.store.sqlite import SqliteStore
from tests.cli.support import CLUSTER_ID
from tests.daemon.records import commit, with_machines
from tests.service.support import daemon_in, soon, working


def backup_state():
    state = with_machines(1)
    return replace(state, fleet=replace(state.fleet, serial=7, switches=Switches(stopped=True, forced=True)))


def test_a_restored_backup_repeats_no_token_forces_nothing_and_is_rebuilt_only_once(folder):
    folder.state_file.parent.mkdir()
    with closing(SqliteStore(folder.state_file)) as store:
        commit(store, None, backup_state())
    back_up(folder.state_file, folder.path / "backup.db")
    shutil.copy(folder.path / "backup.db", folder.state_file)

    async def one_pass(daemon):
        async with working(daemon):
            await soon(lambda: daemon.counters.passes)

    with daemon_in(folder) as daemon:
        asyncio.run(one_pass(daemon))
    with closing(SqliteStore(folder.state_file)) as store:
        saved = store.load(CLUSTER_ID, 0.0)
    assert saved.fleet.epoch == daemon.state.fleet.epoch != backup_state().fleet.epoch
    assert (saved.machines, saved.fleet.backed_up_at, saved.fleet.switches) == ({}, None, Switches(stopped=True))


def test_what_live_machines_had_cost_by_the_backup_stays_in_the_month(folder):
    state, noon = backup_state(), 1_800_014_400.0
    machines = {key: replace(m, price=2.0, launched_at=noon - 3600) for key, m in state.machines.items()}
    backup = replace(state, machines=machines, fleet=replace(state.fleet, backed_up_at=noon))
    with daemon_in(folder) as daemon:
        assert restored(backup, daemon.loaded.spec, "new", noon + 9999).spend.gone == {"cpu": pytest.approx(2.0)}
