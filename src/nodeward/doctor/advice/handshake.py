"""Advice for daemons that refuse each other's messages."""

from nodeward.doctor import messages
from nodeward.doctor.advice import steps
from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.steps import say
from nodeward.doctor.evidence import NOBODY, Sure, Variant, time_in

_KEY = "/etc/munge/munge.key"
_RELEASES = (
    *("16.05", "17.02", "17.11", "18.08", "19.05", "20.02", "20.11", "21.08"),
    *("22.05", "23.02", "23.11", "24.05", "24.11", "25.05", "25.11", "26.05"),
)
_PROTOCOLS = {(30 + place) << 8: release for place, release in enumerate(_RELEASES)}
_SIDES = {Variant.SENDER_BEHIND: ", the sender's being behind", Variant.SENDER_AHEAD: ", the sender's being ahead"}


def _who(context: Context) -> str:
    if addresses := list(dict.fromkeys(context.case.addresses)):
        return f" The other end was {', '.join(addresses[:5])}{' and others' * (len(addresses) > 5)}."
    return "" if context.nodes else " These lines do not name the host; `sinfo -R` shows which nodes are silent."


def _rejoin(context: Context) -> list[str]:
    return [*context.restart_slurmd(), *steps.wait_without(context.closed, "POWERING_UP"), *context.resume()]


def auth_key(context: Context) -> Advice:
    if context.shows(Variant.SLURM_KEY):
        summary = "A token was signed with another key. With auth/slurm, every host needs the same slurm.key."
        fix = [say("Copy slurm.key from the controller's config folder to the node, keeping its owner and mode.")]
        return Advice(summary + _who(context), [*fix, *_rejoin(context)])
    summary = (
        "The munged daemons that are running hold different keys, so Slurm refuses the messages between them. munged "
        "reads its key only when it starts, so this happens even if the key files match now: restart munged on both."
    )
    # Anybody can get a name into a log by connecting, so only a node that Slurm knows is sent the key.
    known = [node for node in context.nodes if context.evidence.knows(node)]
    fix = steps.each(known, lambda node: f"scp -p {_KEY} {node}:{_KEY}")
    if len(known) < len(context.nodes) or not known:
        fix.append(
            say(f"Compare `sha256sum {_KEY}` on both hosts. If it differs on a node of yours, copy the controller's.")
        )
    fix += ["systemctl restart munge", *steps.on(context.nodes, "systemctl restart munge")]
    fix += steps.each(context.nodes[:1], lambda node: f"munge -n | ssh {node} unmunge")
    return Advice(summary + _who(context), [*fix, *_rejoin(context)])


def _skew(context: Context) -> float | None:
    """Return the seconds by which the sender's clock is behind. After a wrong key, munge prints 1970 for both times."""
    made, read = (context.evidence.of(mark, NOBODY) for mark in (messages.ENCODED, messages.DECODED))
    pairs = [(one, other) for one in made for other in read if 0 < other.place - one.place <= 3]
    for one, other in sorted(pairs, key=lambda pair: -pair[0].place):
        sent, received = (time_in(seen.line.partition("CODED:")[2]) for seen in (one, other))
        if sent and received and received.year > 1970 and abs((received - sent).total_seconds()) >= 60:
            return (received - sent).total_seconds()
    return None


def _roughly(seconds: float) -> str:
    size, unit = next(
        pair for pair in ((86400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds")) if seconds >= 2 * pair[0]
    )
    return "1 hour" if abs(seconds - 3600) < 120 else f"{round(seconds / size)} {unit}"


def clock_skew(context: Context) -> Advice:
    skew = _skew(context)
    if skew is not None:
        gap = f"The sender's clock is about {_roughly(abs(skew))} {'behind' if skew > 0 else 'ahead of'} the receiver's"
    else:
        said = (_SIDES[seen.variant] for seen in context.case.observations if seen.variant in _SIDES)
        gap = f"The clocks of two hosts differ{next(said, '')}"
    summary = (
        f"{gap}. munge allows 5 minutes, so the messages are refused. The key is fine: the credential was decoded."
    )
    if skew is not None and abs(skew) > 3000 and min(skew % 3600, -skew % 3600) < 120:
        summary += " Whole hours suggest a hardware clock kept in local time, or a time set by hand in the wrong zone."
    elif skew is not None and 0 < skew < 900:
        summary += " A daemon that stalled for that long would look the same."
    fix = [
        "date -u",
        *steps.on(context.nodes, "date -u"),
        say("Set the clock that is wrong, which may be the controller's, and keep it in step."),
        *steps.on(context.nodes, "timedatectl set-ntp true"),
        *steps.on(context.nodes, "chronyc makestep"),
    ]
    return Advice(summary + _who(context), [*fix, *_rejoin(context)])


def munge_down(context: Context) -> Advice:
    summary = (
        "Slurm cannot reach munged on the host that wrote these lines, so nothing there can authenticate. munged "
        "is not running, or will not start, often over the owner or mode of its key or its folders."
    )
    if context.shows(Variant.MUNGE_BUSY):
        summary += ' "Temporarily unavailable" means that it runs and cannot keep up: start it with --num-threads=10.'
    commands = ("systemctl enable --now munge", "journalctl -u munge -n 20 --no-pager")
    fix = [step for command in commands for step in (steps.on(context.nodes, command) if context.nodes else [command])]
    where = [] if context.nodes else [say("On the host that wrote these lines:")]
    return Advice(summary, [*where, *fix, *(_rejoin(context) if context.nodes else [])])


def uid_mismatch(context: Context) -> Advice:
    uid = context.figure()
    summary = (
        f"A daemon refused an order{'' if uid is None else f' over uid {uid}'}, because the two hosts disagree on who "
        "SlurmUser or SlurmdUser is. That user must have the same name in slurm.conf and the same uid on every "
        "host, and the daemons must run as it. The munge key is fine."
    )
    user = context.setting("slurmuser", "slurm")
    fix = [
        "scontrol show config | grep -E 'Slurmd?User'",
        f"id {user}",
        *steps.on(context.nodes, f"id {user}"),
        say(f"Where the uid differs: stop the daemon, `usermod -u UID {user}`, and chown that user's files."),
    ]
    return Advice(summary + _who(context), [*fix, *_rejoin(context)])


def version_mismatch(context: Context) -> Advice:
    if context.shows(Variant.OF_A_PLUGIN):
        summary = "Slurm's programs and plugins on one host are of different versions, as after half an upgrade."
        fix = [say("Install one version of every Slurm package there, and rebuild any plugin of your own.")]
        return Advice(summary, [*fix, *context.restart_slurmd()])
    if context.shows(Variant.OF_SAVED_STATE):
        summary = "slurmctld cannot read its saved state, which a newer or a much older version of Slurm wrote."
        return Advice(summary, [say("Upgrade through the releases between. Starting with -i loses the jobs.")])
    number = context.figure()
    release = _PROTOCOLS.get(number or 0)
    speaks = f"; protocol {number} is Slurm {release}" if release else ""
    summary = (
        f"Two hosts run versions of Slurm that cannot talk{speaks}. slurmd and the commands may not be newer than "
        "slurmctld, nor more than two releases older (three, from 24.11)."
    )
    stranger = number is not None and number % 256 != 0
    if stranger:
        summary += f" But {number} is no version of Slurm's, so a port scanner or a monitor may have sent it."
    fix = [
        "slurmctld -V",
        *steps.on(context.nodes, "slurmd -V"),
        say("Install the controller's version there. When upgrading, go slurmdbd, slurmctld, then the nodes."),
    ]
    return Advice(summary + _who(context), [*fix, *_rejoin(context)], Sure.LOW if stranger else None)


def _collect(context: Context) -> list[str]:
    tried = steps.each(context.nodes[:1], lambda node: f"munge -n | ssh {node} unmunge")
    return [
        *(tried or [say("From the controller: munge -n | ssh NODE unmunge")]),
        *steps.look(context.nodes, "date -u", "slurmd -V"),
        *context.slurmd_log(),
        say("Give that output, and slurmctld's log of the same minute, to `nodeward doctor`."),
    ]


def refused(context: Context) -> Advice:
    summary = (
        "A message failed authentication. This evidence cannot tell whether munge's key, the clocks or a stopped "
        'munged is to blame. Collect the "Munge decode failed" line from the host that refused it.'
    )
    return Advice(summary + _who(context), _collect(context))


def dropped(context: Context) -> Advice:
    summary = (
        "The other end closed a connection without answering. This evidence cannot tell why: a wrong key, a wrong "
        "clock, another version, a restart and a port scanner all look like this. Collect the other end's log."
    )
    return Advice(summary + _who(context), _collect(context))
