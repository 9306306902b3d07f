"""Advice for a slurm.conf that is wrong, or that gives a node more than it has."""

from nodeward.doctor.advice import steps
from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.steps import RECONFIGURE, RESTART, say
from nodeward.doctor.evidence import Variant
from nodeward.doctor.report import brief

_MARGIN = 0.98
"""The memory that a kernel reports moves by a few MB with each update."""
_OVERHEAD = 0.9
"""Firmware and the kernel keep up to about a tenth. A larger gap is missing hardware."""
_SHARE = say("If the nodes do not share slurm.conf, copy it to them.")


def conf_mismatch(context: Context) -> Advice:
    summary = (
        "slurmctld and slurmd have read different versions of slurm.conf. Each daemon hashes the file and its "
        "includes, comments too, when it last read them, so even one shared file mismatches if it was edited and "
        "only some daemons reread it. Do not silence the warning with DebugFlags=NO_CONF_HASH: the daemons would "
        "still disagree."
    )
    if context.shows(Variant.FILE_CHANGED):
        summary += " The file on disk is not the one that slurmctld is running with."
    if linked := [cause for cause in ("gres-count-changed", "gres-count-low") if cause in context.others]:
        summary += f" The same edit is the likely origin of {linked[0]}; follow that fix, which cures both."
    fix = [say("If the nodes have copies of slurm.conf, make them the same as the controller's first."), RECONFIGURE]
    if not context.evidence.nodes_compared:
        fix.insert(1, say("If nodes were added or removed, restart slurmctld first, or the reconfigure can stop it."))
    return Advice(summary, fix)


def conf_error(context: Context) -> Advice:
    if any(seen.logged for seen in context.case.observations):
        twice = context.shows(Variant.DEFINED_TWICE) and context.nodes
        fault = f"slurm.conf defines {brief(context.nodes)} more than once." if twice else context.said()
        summary = f"Slurm found a fault in its configuration. {fault} {context.explained()}".strip()
        fix = [say("Correct or remove the setting that the evidence names, in every copy of the file.")]
        if context.only_of_commands():
            summary += " A daemon that is running keeps its old settings, but would stop at a restart or a reconfigure."
            return Advice(summary, [*fix, "scontrol ping"])
        return Advice(context.exited() + summary, [*fix, *context.start_again()])
    return Advice(context.explained(), [say("Correct the line of slurm.conf that is in the evidence."), RECONFIGURE])


def power_saving_off(context: Context) -> Advice:
    summary = context.explained() or (
        "slurmctld turned power saving off, so no node is started or stopped. ResumeProgram and SuspendProgram must "
        "both be set, exist, and be executable by SlurmUser, on a backup controller too."
    )
    return Advice(summary, [say("Correct that in slurm.conf."), RESTART, *context.resume()])


def program_missing(context: Context) -> Advice:
    summary = (
        f"{context.explained()} While this controller is in charge, it starts no node that is off if a power program "
        "is missing, and it skips the prolog or fails each job if that cannot be run."
    )
    fix = [
        say("Copy the programs here from the other controller, or install what runs them."),
        say("For nodeward's hooks, copy the whole folder, or run `nodeward render --write` here."),
        say("slurmctld looks for the programs when it starts, so restart it if one of them was missing."),
    ]
    return Advice(summary, fix)


def with_margin(reported: int) -> int:
    safe = int(reported * _MARGIN)
    return safe - safe % 100 if safe >= 2000 else max(safe, 1)


def _counts(context: Context, unit: str) -> str:
    groups = list(context.figures().items())
    said = [
        f"{brief(nodes) or 'The node'} reports {has}{unit} where slurm.conf says {wanted}"
        for (has, wanted), nodes in groups[:3]
    ]
    return "; ".join([*said, *["others differ too"] * (len(groups) > 3)])


def _lower(context: Context, key: str) -> list[str]:
    """Return steps that lower a key. Nodes that are only a little short all get the value of the smallest."""
    alike: dict[int, tuple[int, list[str]]] = {}
    odd = []
    for (has, wanted), nodes in context.figures().items():
        if has < wanted * _OVERHEAD:
            odd.append((has, nodes))
        else:
            least, names = alike.get(wanted, (has, []))
            names += nodes
            alike[wanted] = min(least, has), names
    config = context.evidence.conf
    fix = []
    for groups, alone in ((odd, True), (list(alike.values()), False)):
        for has, nodes in groups[:20]:
            fix += steps.set_on_node_lines(config, nodes, key, with_margin(has), alone=alone)
    return fix or [
        *steps.look(context.nodes, "slurmd -C"),
        say(f"In slurm.conf, set {key} on the node's line to about 2% less than the node has."),
    ]


def low_memory(context: Context) -> Advice:
    figures = context.figures()
    summary = (
        f"{_counts(context, ' MB') or 'The node has less memory than RealMemory in slurm.conf'}, so Slurm drains it. "
    )
    if any(has < wanted * _OVERHEAD for has, wanted in figures):
        summary += (
            "That is more than the kernel keeps for itself: look for a failed DIMM or a smaller machine type. "
            "If the size is right, replacing the node will not help, and RealMemory must come down."
        )
    else:
        summary += (
            "The kernel keeps some memory, and the figure moves with updates, so RealMemory needs a margin. "
            "Replacing or rebooting the node will not help: the next one reports the same."
        )
    if len(figures) == 1:
        summary += f" Use RealMemory={with_margin(next(iter(figures))[0])}."
    fix = [*_lower(context, "RealMemory"), _SHARE, RECONFIGURE, *context.resume_when_valid()]
    if context.evidence.version < (23, 2):
        fix.append(say("Slurm 22.05 goes on placing jobs by the old figure until slurmctld is restarted."))
    return Advice(summary, fix)


def low_tmp_disk(context: Context) -> Advice:
    summary = (
        f"{_counts(context, ' MB') or 'The scratch disk is smaller than TmpDisk in slurm.conf'}, so Slurm drains it. "
        "TmpDisk is the size of the file system at TmpFS, which may not have been mounted when slurmd started."
    )
    fix = [
        *steps.look(context.nodes, f"df -m {context.setting('tmpfs', '/tmp')}"),
        say("If a disk is missing there, mount it and restart slurmd. Otherwise:"),
        *_lower(context, "TmpDisk"),
    ]
    return Advice(summary, [*fix, RECONFIGURE, *context.resume_when_valid()])


def low_cpus(context: Context) -> Advice:
    summary = f"{_counts(context, ' CPUs') or 'The node has fewer CPUs than slurm.conf gives it'}, so Slurm drains it. "
    if any(has * 2 == wanted for has, wanted in context.figures()):
        summary += "Exactly half suggests that hyper-threading is off, or that vCPUs were counted as cores. "
    summary += "Another machine of the same kind will report the same."
    fix = [
        *steps.look(context.nodes, "slurmd -C"),
        say("Put its CPUs, sockets, cores and threads on the node's line in slurm.conf, or restore the missing CPUs."),
        RESTART,
        *context.restart_slurmd(),
    ]
    return Advice(summary, [*fix, *context.resume_when_valid()])


def node_description(context: Context) -> Advice:
    summary = (
        "The node describes itself otherwise than slurmctld does: its reserved cores, its features, its topology "
        "or the line given to `slurmd --conf`. The reason in the evidence says which."
    )
    fix = [say("Make the node's line in slurm.conf and slurmd's options agree."), RECONFIGURE]
    return Advice(summary, [*fix, *context.restart_slurmd(), *context.resume_when_valid()])


def invalid_registration(context: Context) -> Advice:
    summary = (
        "slurmctld refused the node's registration, because it has less memory, CPUs or GPUs than slurm.conf gives "
        "it. This evidence cannot tell which. Collect the node's reason and what it finds."
    )
    fix = ["sinfo -R -o '%N %E'", *steps.look(context.nodes, "slurmd -C", "slurmd -G")]
    return Advice(summary, [*fix, say("Give that output and slurm.conf to `nodeward doctor`.")])


def energy_unreadable(context: Context) -> Advice:
    summary = (
        "AcctGatherEnergyType=acct_gather_energy/rapl reads the CPU's energy counters, and drains a node on which it "
        "cannot open them. Most virtual machines have none."
    )
    fix = [
        *steps.on(context.nodes, "modprobe msr; ls -l /dev/cpu/0/msr"),
        say("If the nodes cannot have that device, remove AcctGatherEnergyType from slurm.conf and restart slurmd."),
    ]
    return Advice(summary, [*fix, *context.resume("that is mended")])
