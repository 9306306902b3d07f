import os
import pwd

import pytest

from nodeward.cli.setup import permissions

pytestmark = pytest.mark.slow

NOBODY = pwd.getpwnam("nobody")
ROOT = os.geteuid() == 0
AGENT = '[agent]\naddress = "127.0.0.1"\n{key} = "{path}"\n'


def said(folder):
    return [found["summary"] for found in folder.json("check")["findings"] if ", which is " in found["summary"]]


def on_pbs(folder, kind, user, hosts):
    for name in ("qstat", "qselect", "qmgr", "pbsnodes", "qrerun", "qdel", "qsig"):
        folder.program(f"bin/{name}", "exit 1")
    folder.write(scheduler=f'user = "{user}"\nhosts_file = "{hosts}"')
    folder.edit('kind = "slurm"', f'kind = "{kind}"')


@pytest.fixture
def hosts(folder):
    """A file that only root can write, in a folder of the same kind."""
    path = folder.path / "closed/hosts"
    path.parent.mkdir()
    path.write_text("127.0.0.1 localhost\n")
    path.chmod(0o444)
    path.parent.chmod(0o555)
    return path


@pytest.mark.parametrize("key", ["hosts_file", "known_hosts_file"])
def test_check_names_an_agents_host_file_that_cannot_be_made_and_makes_none(folder, key):
    folder.install_slurm()
    folder.state_file.parent.mkdir()
    path = folder.path / "missing/hosts"
    folder.write(top=AGENT.format(key=key, path=path))
    assert said(folder) == [f"{path}, which is agent.{key}, cannot be written"]
    path.parent.mkdir()
    assert said(folder) == [] and not path.exists()


def test_before_the_first_start_the_units_user_is_tried_and_the_state_folder_may_be_absent(folder, hosts):
    folder.install_slurm()
    known = f'known_hosts_file = "{folder.state_file.parent}/known_hosts"'
    folder.write(top=AGENT.format(key="hosts_file", path=hosts) + known)
    assert said(folder) == [f"{hosts}, which is agent.hosts_file, cannot be written"]


@pytest.mark.parametrize("kind", ["openpbs", "torque"])
def test_check_names_the_schedulers_hosts_file_until_the_daemons_user_can_write_it(folder, hosts, kind):
    on_pbs(folder, kind, "nobody", hosts)
    assert said(folder) == [f"{hosts}, which is scheduler.hosts_file, cannot be written"]
    hosts.chmod(0o664)
    if ROOT:
        os.chown(hosts, 0, NOBODY.pw_gid)
    assert said(folder) == []


def test_a_user_who_does_not_exist_is_no_pass(folder, hosts):
    on_pbs(folder, "openpbs", "misspelt", hosts)
    verdict = "was not tried, since there is no user misspelt" if ROOT else "cannot be written"
    assert said(folder) == [f"{hosts}, which is scheduler.hosts_file, {verdict}"]


def test_a_users_own_read_only_file_is_kept_by_renaming_if_its_folder_is_open(hosts, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    user = NOBODY if ROOT else None
    if ROOT:
        os.chown(hosts, NOBODY.pw_uid, NOBODY.pw_gid)
    assert not permissions.may_keep(hosts, user)
    hosts.parent.chmod(0o777)
    assert permissions.may_keep(hosts, user)


def test_a_link_is_followed_and_a_folder_is_no_host_file(folder):
    link = folder.path / "link"
    link.symlink_to(folder.path / "missing/hosts")
    assert not permissions.may_keep(link, None)
    (folder.path / "missing").mkdir()
    assert permissions.may_keep(link, None)
    assert not permissions.may_keep(folder.path, None)
