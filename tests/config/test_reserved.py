"""Values to which the scheduler gives another meaning."""

import pytest

from nodeward.core.problem import BadInput
from nodeward.daemon.loaded_config import LoadedConfig
from tests.cli.support import pool

NODES = {
    "slurm": ("ALL", "all", "DEFAULT", "localhost"),
    "gridengine": ("ALL", "global", "template", "NONE"),
    "torque": ("ALL", "DEFAULT", "12"),
    "openpbs": ("ALL", "DEFAULT", "12"),
}


def load(folder, kind, **parts):
    folder.write(**parts)
    folder.edit('"slurm"', f'"{kind}"')
    return LoadedConfig.load(folder.config)


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, names in NODES.items() for name in names])
def test_a_node_may_not_have_a_reserved_name_but_may_begin_with_one(folder, kind, name):
    with pytest.raises(BadInput, match=f"pools.cpu.nodes: .* takes the name {name} for"):
        load(folder, kind, pools=pool(nodes=f"cpu-1,{name}"))
    assert f"{name}-1" in load(folder, kind, pools=pool(nodes=f"{name}-1")).spec.pool_of


@pytest.mark.parametrize(
    ("kind", "scheduler", "extra", "key"),
    [
        ("slurm", "", 'gpus = 1\ngpu_type = "no_consume"', "gpu_type"),
        ("slurm", "", 'scheduler.partition = "Default"', "partition"),
        ("gridengine", "", 'scheduler.placeholder = "global"', "placeholder"),
        ("gridengine", "", 'scheduler.queues = ["template"]', "queues"),
        ("gridengine", 'gpu_resource = "slots"', "", "gpu_resource"),
        ("torque", 'placeholder = "ALL"', "", "placeholder"),
    ],
)
def test_other_reserved_names_are_refused_with_their_key(folder, kind, scheduler, extra, key):
    with pytest.raises(BadInput, match=rf"\.{key}.* another name"):
        load(folder, kind, scheduler=scheduler, pools=pool(extra=extra))


@pytest.mark.parametrize(
    ("extra", "problem"), [('boot_timeout = "300d"', True), ('patience = "1d"', True), ('boot_timeout = "6h"', False)]
)
def test_a_wait_that_slurm_cannot_honour_is_reported_and_the_config_still_loads(folder, extra, problem):
    folder.install_slurm()
    assert not [found for found in load(folder, "slurm").scheduler.check() if "allows 65533" in found.summary]
    findings = load(folder, "slurm", pools=pool(extra=extra)).scheduler.check()
    assert [found.problem for found in findings if "allows 65533" in found.summary] == [problem]
    done = folder.run("render")
    assert done.returncode == 0 and "lower pools.cpu.boot_timeout" in done.stderr
