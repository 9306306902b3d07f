"""Advice for GPUs and other generic resources."""

import re

from nodeward.doctor.advice import steps
from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.steps import RECONFIGURE, RESTART, say
from nodeward.doctor.evidence import Sure, Variant
from nodeward.doctor.report import brief

_AGREE = "Make Gres= in slurm.conf, gres.conf and the devices agree; `slurmd -G` on the node shows what it finds."


def _linked(context: Context) -> str:
    mismatch = context.others.get("conf-mismatch")
    if not mismatch:
        return ""
    where = f" on {brief(mismatch.nodes)}" if mismatch.nodes else ""
    return (
        f" The slurm.conf mismatch{where} is probably linked: the files were edited and only some daemons reread "
        "them, so slurmctld and slurmd have counted GPUs from different versions."
    )


def count_changed(context: Context) -> Advice:
    before, now = next(iter(context.figures()), (None, None))
    counts = f": it remembers {before} and the node now reports {now}" if before is not None else ""
    summary = (
        "slurmctld remembers the GPU count that a node last reported, and refuses another while a job holds a GPU "
        f"there{counts}. "
    )
    if before is not None and now is not None and now < before:
        summary += "The node has lost GPUs, from gres.conf or from its hardware, so restore those first. "
    else:
        summary += "The node once registered with fewer, from a stale or empty gres.conf or before its driver was up. "
    summary += (
        "The count survives a reboot or a new machine, so neither helps by itself. The cure is one valid "
        "registration while no job holds a GPU; until then a resume is refused or does not last."
    )
    fix = [
        say(f"Correct the files first, if they are wrong. {_AGREE}"),
        *([say("Let the node's jobs end; it is drained, so it gets no more.")] if context.nodes else []),
        *steps.wait_for_jobs(context.nodes),
        say("Make every daemon reread the files and register again. Restarting slurmd on the node does so too."),
        RECONFIGURE,
        *_boot_without_a_job(context),
    ]
    return Advice(summary + _linked(context), fix, Sure.HIGH if "invalid-registration" in context.case.folded else None)


def _boot_without_a_job(context: Context) -> list[str]:
    """Return steps that resume the nodes and boot those that are off, whose next boot would be for a job."""
    shown = context.evidence.shown
    off = [node for node in context.closed if node in shown and shown[node].off]
    if not off:
        return context.resume_when_valid()
    return [
        *context.resume_when_valid(),
        say("Boot the nodes that are off with no job, so that the right count is learnt."),
        *steps.update(off, "state=power_up"),
    ]


def count_low(context: Context) -> Advice:
    groups = list(context.figures().items())
    counts = "; ".join(f"{brief(nodes) or 'the node'} has {has} of {wanted}" for (has, wanted), nodes in groups[:3])
    if context.case.observations[0].sure is Sure.LOW:
        summary = (
            "Slurm drained the node over its GPUs, but the reason is cut off before it says whether the count "
            "is too low or has changed. Collect the whole reason."
        )
        return Advice(summary, ["sinfo -R -o '%N %E'", say("Give that output to `nodeward doctor`.")])
    summary = f"The node has fewer GPUs than slurm.conf says{f' ({counts})' if counts else ''}, so Slurm drains it. "
    summary += context.explained() or (
        "Either gres.conf does not list them for this node, or slurmd has not reread it, or a device is gone. "
        "`nvidia-smi -L` on the node tells which."
    )
    shown = context.evidence.shown
    cloud = [node for node in context.closed if node in shown and "CLOUD" in shown[node].flags]
    if cloud and cloud == context.closed and not context.explained():
        return Advice(summary + _linked(context), [say(_AGREE), *_reread_or_replace(cloud)])
    lacking = say("If INVALID_REG stays, the machine itself lacks them: mend it, restart slurmd, and then resume it.")
    return Advice(summary + _linked(context), [say(_AGREE), RECONFIGURE, *context.resume_when_valid(), lacking])


def _reread_or_replace(nodes: list[str]) -> list[str]:
    waits = steps.wait_without(nodes, steps.UNREGISTERED, 45)
    return [
        *steps.wait_for_jobs(nodes),
        RECONFIGURE,
        say("If rereading the files does not cure it, the machine lacks its GPUs, and is ended."),
        *map(" || ".join, zip(waits, steps.update(nodes, "state=power_down_force"), strict=True)),
        *steps.wait_without(nodes, "POWER_DOWN"),
        say("If it was ended, see that the provider shows it gone before going on."),
        *steps.update(nodes, "state=resume"),
        say("A new machine must boot with no job, or Slurm drains it for a changed count. A live node ignores this."),
        *steps.update(nodes, "state=power_up"),
    ]


def device_missing(context: Context) -> Advice:
    path = next((path for path in context.details() if re.fullmatch(r"/[\w./-]+", path, re.ASCII)), "")
    summary = (
        f"{f'gres.conf names {path}, which' if path else 'A GPU device'} did not exist when slurmd started. slurmd "
        "waits about 20 s for a device and then exits, so the node never registers. The device must exist before "
        "slurmd starts: the driver is not loaded, or it makes its device files only on first use, or gres.conf "
        "names a GPU that this node does not have."
    )
    fix = [
        say("Load the driver, which makes the device files. If this fails, mend the driver or correct gres.conf."),
        *(steps.on(context.nodes, "nvidia-smi -L") if not path or "nvidia" in path else []),
        *(steps.on(context.nodes, f"ls -l {path}") if path else []),
        *context.restart_slurmd(),
        *(context.resume_when_valid() if context.closed else []),
        say("To make it last, enable nvidia-persistenced and start slurmd.service After= it."),
    ]
    return Advice(summary, fix)


def _edit_and_restart(context: Context, summary: str, edit: str, reread: str = RECONFIGURE) -> Advice:
    fix = [say(edit), reread, *context.restart_slurmd(), *(context.resume_when_valid() if context.closed else [])]
    return Advice(f"{summary} {context.explained()}".strip(), fix)


def config(context: Context) -> Advice:
    summary = "Slurm cannot use the GPUs as gres.conf and slurm.conf describe them."
    if context.shows(Variant.NO_AUTODETECT):
        summary += " AutoDetect needs a library that this build of Slurm lacks; list the devices with File= instead."
    reread = RESTART if context.shows(Variant.TYPE_UNDECLARED) else RECONFIGURE
    return _edit_and_restart(context, summary, f"Correct the lines in the evidence. {_AGREE}", reread)


def type_mismatch(context: Context) -> Advice:
    summary = "The node's GPUs are of another type than slurm.conf gives it, or than it last reported."
    edit = "Use the same type in Gres= and in gres.conf; `slurmd -G` on the node shows it. Then, with no GPU job there:"
    return _edit_and_restart(context, summary, edit)


def cores(context: Context) -> Advice:
    summary = "The cores that a GPU is tied to do not fit the node's sockets and cores in slurm.conf."
    edit = "Take the node's layout from `slurmd -C`, and make Cores= in gres.conf cover whole sockets, or leave it out."
    return _edit_and_restart(context, summary, edit)


def unreadable(context: Context) -> Advice:
    summary = "slurmctld could not read the node's GPU report. The two differ in GresTypes or in Slurm's version."
    return _edit_and_restart(context, summary, "Give both the same GresTypes, and compare `slurmd -V` on each.")
