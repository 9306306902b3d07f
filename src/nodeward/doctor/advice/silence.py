"""Advice for nodes that do not answer, or that never registered."""

import shlex
from dataclasses import replace

from nodeward.doctor import cases, messages
from nodeward.doctor.advice import steps
from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.steps import say
from nodeward.doctor.evidence import ListedNode, Sure, Variant
from nodeward.doctor.report import brief

_AGAIN = say("Give what you collected to `nodeward doctor`.")


def not_responding(context: Context) -> Advice:
    back = [node for node in context.closed if _is_back(context.evidence.shown.get(node))]
    if not back:
        return _still_silent(context)
    summary = (
        f"Slurm set {brief(back)} DOWN for not answering. slurmd has started there since and answers again, so only a "
        "resume is needed."
    )
    resume, resumed = steps.update(back, "state=resume"), set(back)
    if not (silent := [node for node in context.nodes if node not in resumed]):
        return Advice(summary, resume, Sure.HIGH)
    rest = _still_silent(replace(context, nodes=silent, closed=[one for one in context.closed if one not in resumed]))
    return Advice(f"{summary} On {brief(silent)}, {rest.summary}", [*resume, *rest.fix], rest.sure)


def _is_back(shown: ListedNode | None) -> bool:
    if not shown or "DOWN" not in shown.flags or shown.flags & {"NOT_RESPONDING", "POWERING_UP"} or shown.off:
        return False
    return bool(shown.started and shown.since and shown.started >= shown.since)


def _still_silent(context: Context) -> Advice:
    summary = (
        "slurmctld gets no answer from slurmd. This evidence cannot tell why. The candidates: the daemon or the "
        "machine is down, its port is blocked, its name leads to the wrong address, or its clock is off. "
        "Resuming alone does not last: the node goes DOWN again after SlurmdTimeout."
    )
    first, port = context.nodes[:1], context.setting("slurmdport", "6818")
    fix = [
        say("Is the daemon running?"),
        *steps.look(first, "systemctl status slurmd --no-pager"),
        say("Is its port open from the controller?"),
        *steps.each(first, lambda node: f"nc -zv -w 5 {node} {port}"),
        say("Does its name lead to its address?"),
        *steps.each(first, lambda node: f"getent hosts {node}"),
        *steps.each(first, lambda node: f"scontrol show node {node} | grep NodeAddr"),
        say("Do the clocks agree?"),
        "date -u",
        *steps.look(first, "date -u"),
        *context.resume("the cause is mended"),
    ]
    return Advice(summary, fix, min(Sure.MEDIUM, context.case.observations[0].sure))


def resume_timeout(context: Context) -> Advice:
    seconds, failed = context.figure(), context.evidence.of(messages.RESUME_FAILED)
    summary = (
        f"The node did not register within ResumeTimeout{f' ({seconds} s)' if seconds else ''}, so Slurm set it DOWN. "
    )
    if failed:
        summary += "ResumeProgram itself failed, which Slurm only logs; its own log says why."
    else:
        summary += (
            "The cause cannot be told from this evidence: it does not show whether a machine was launched, whether "
            "it booted, or whether slurmd started. Collect ResumeProgram's log, the machine's console "
            "and its slurmd log."
        )
    fix = [
        "scontrol show config | grep -E 'Resume(Program|Timeout)'",
        say("Collect that program's log, and the provider's record of the launch or the machine's console output."),
        *context.slurmd_log(),
        _AGAIN,
        say("Slurm does not run SuspendProgram after this timeout, so end any machine that was left running."),
        *context.resume("the cause is mended"),
    ]
    return Advice(summary, fix, Sure.MEDIUM if failed else Sure.LOW)


def reboot_timeout(context: Context) -> Advice:
    summary = (
        "The node did not come back within ResumeTimeout of `scontrol reboot`. This evidence cannot tell whether it "
        "never rebooted, hung, or came up without slurmd. Collect its console and its slurmd log."
    )
    fix = [*steps.look(context.nodes, "uptime -s"), *context.slurmd_log(), *context.resume("slurmd is running")]
    return Advice(summary, fix, Sure.LOW)


def unexpected_reboot(context: Context) -> Advice:
    summary = (
        "The node booted without Slurm asking, so its jobs were lost and Slurm keeps it DOWN until a person looks. "
        "A crash, a power cut, an update or a machine swapped under the same name all do this."
    )
    fix = [
        *steps.look(context.nodes, "journalctl -b -1 -n 50 --no-pager"),
        *context.resume("you know why"),
        say("Use `scontrol reboot` for planned reboots. ReturnToService=2 brings such nodes back by themselves."),
    ]
    return Advice(summary, fix)


def name_resolution(context: Context) -> Advice:
    if context.shows(Variant.HOST_IS_NO_NODE):
        summary = "slurmd cannot find its host's name on any NodeName line, so it exits."
        fix = [
            *steps.look(context.nodes, "hostname -s"),
            say("Make that name the node's NodeName or NodeHostname, or start slurmd with -N NAME."),
        ]
        return Advice(summary, [*fix, *context.restart_slurmd(), *context.resume()])
    summary = (
        "A host name does not resolve, so Slurm cannot reach that host, and slurmctld may stall for seconds on every "
        "try. Each name needs an entry in DNS or /etc/hosts, or a NodeAddr; so does a cloud node that is off."
    )
    # A node that cannot resolve its controller is named in the finding, and its own name may be fine.
    others = [name for name in context.details() if name[0].isalnum() and name not in context.nodes][:3]
    fix = [
        *(f"getent hosts {shlex.quote(name)}" for name in [*others, *context.nodes[:3]]),
        *(steps.look(context.nodes, *(f"getent hosts {name}" for name in others)) if context.nodes else []),
        say("Add the name to DNS or to /etc/hosts on every host, or: scontrol update nodename=NAME nodeaddr=ADDRESS"),
        say("If the name is the controller's, give its address too: SlurmctldHost=NAME(ADDRESS)"),
        steps.RECONFIGURE,
    ]
    return Advice(summary, [*fix, *context.resume()])


def _one_controller_down(hosts: list[str]) -> Advice:
    summary = (
        f"slurmctld on {', '.join(hosts)} does not answer `scontrol ping`. Another controller does, so the cluster "
        "works, but this one cannot take over if that fails. It is stopped, or its port is blocked."
    )
    fix = [
        *steps.on(hosts, "systemctl status slurmctld --no-pager"),
        *steps.on(hosts, "journalctl -u slurmctld -n 50 --no-pager"),
        say("If it was only stopped, start it:"),
        *steps.on(hosts, "systemctl start slurmctld"),
        "scontrol ping",
    ]
    return Advice(summary, fix, Sure.MEDIUM)


def controller_unreachable(context: Context) -> Advice:
    if hosts := cases.down_beside_another(context.evidence, context.case):
        return _one_controller_down(hosts)
    summary = (
        "slurmctld could not be reached. This evidence cannot tell whether it is stopped, its port is blocked, or "
        "SlurmctldHost names the wrong host. Collect its state and its log."
    )
    fix = ["scontrol ping", "systemctl status slurmctld --no-pager", "journalctl -u slurmctld -n 50 --no-pager"]
    return Advice(summary, [*fix, *steps.look(context.nodes, "scontrol ping"), _AGAIN])


def quota(context: Context) -> Advice:
    summary = (
        "The cloud refused to launch machines because the account's quota is used up. Slurm and the nodes are not "
        "at fault, and trying again fails in the same way until the quota is raised or other machines end."
    )
    fix = [say("Ask the provider to raise the quota in the evidence, or end idle machines, or configure fewer nodes.")]
    return Advice(summary, [*fix, *context.resume("there is room")])


def no_capacity(context: Context) -> Advice:
    summary = "The cloud had no machine of this type to spare in this zone. That is not a quota, and it often passes."
    return Advice(summary, [say("Try again later, or allow more machine types and zones."), *context.resume()])


def power_program_failed(context: Context) -> Advice:
    summary = "ResumeProgram failed, which Slurm only logs. Its own log says why; this evidence does not."
    fix = ["scontrol show config | grep ResumeProgram", say("Run that program as SlurmUser, and read its log.")]
    return Advice(summary, fix, Sure.MEDIUM)


def out_of_service(context: Context) -> Advice:
    summary = "Nodes are down or drained, and this evidence does not say why. Collect their reasons."
    return Advice(summary, ["sinfo -R -o '%N %T %E'", _AGAIN])
