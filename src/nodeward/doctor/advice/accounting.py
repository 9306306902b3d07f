"""Advice for slurmdbd and its database."""

from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.starts import slurms_paths
from nodeward.doctor.advice.steps import say
from nodeward.doctor.evidence import Variant

_THERE = say("On slurmdbd's host:")
_RESTART = "systemctl restart slurmdbd"


def dbd_conf(context: Context) -> Advice:
    summary = f"{context.exited('slurmdbd')}slurmdbd does not accept slurmdbd.conf. {context.said()}"
    user = context.setting("slurmuser", "slurm")
    paths = [path for path in slurms_paths(context) if path.endswith("/slurmdbd.conf")]
    fix = [step for path in paths for step in (f"chown {user} {path}", f"chmod 600 {path}")]
    by_hand = say("The file must belong to SlurmUser, have mode 600, and set DbdHost and StorageType.")
    return Advice(summary, [_THERE, *(fix or [by_hand]), _RESTART])


def database_failed(context: Context) -> Advice:
    if context.shows(Variant.DENIED):
        summary = "The database refuses slurmdbd's login."
        fix = [say("Make StorageUser and StoragePass in slurmdbd.conf match a user that has all rights on StorageLoc.")]
    elif context.shows(Variant.NO_CONNECTION):
        summary = "slurmdbd cannot connect to its database."
        fix = ["systemctl status mariadb --no-pager || true", say("Start it, or correct StorageHost and StoragePort.")]
    else:
        summary = "slurmdbd could not use its database."
        fix = [say("Read the database's own log for the same time. Take a dump before changing any table.")]
    return Advice(f"{context.exited('slurmdbd')}{summary} {context.said()}", [_THERE, *fix, _RESTART])


def unreachable(context: Context) -> Advice:
    summary = (
        f"{context.exited('slurmctld')}slurmdbd gives no usable answer. {context.said()} This evidence cannot tell "
        "whether it is stopped, is not at AccountingStorageHost and AccountingStoragePort, or refuses the caller's key "
        "or version. slurmctld needs it for its first start."
    )
    fix = [
        _THERE,
        "systemctl status slurmdbd --no-pager || true",
        "journalctl -u slurmdbd -n 50 --no-pager",
        say("If it is stopped, give that output to `nodeward doctor`. Start the database, slurmdbd, then slurmctld."),
    ]
    return Advice(summary, fix)


def incomplete(context: Context) -> Advice:
    summary = f"{context.exited('slurmctld')}slurm.conf relies on something that accounting lacks. {context.said()}"
    fix = [say("Add the cluster or the QOS with `sacctmgr add`, set up slurmdbd, or remove the setting.")]
    return Advice(summary, [*fix, *context.start_again("slurmctld")])
