"""Advice for failures that doctor has no rule for. It quotes them, and names no cause."""

from nodeward.doctor import messages
from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.steps import say
from nodeward.doctor.evidence import Variant
from nodeward.doctor.report import counted


def daemon_stopped(context: Context) -> Advice:
    daemon, own = context.daemon(), context.case.observations
    before = [seen for group in context.case.folded.get(messages.UNKNOWN_ERROR, {}).values() for seen in group]
    fatal = [seen for seen in own if not seen.explained_by]
    summary = f"{daemon or 'A Slurm program'} stopped or is not running"
    fix = []
    if fatal or before:
        summary += ", with an error that doctor has no rule for."
        if before:
            summary += f' The first error was: "{min(before, key=lambda seen: seen.place).words[:200]}".'
        if fatal:
            summary += f' The fatal one was: "{fatal[0].words[:200]}".'
    elif all(seen.variant is Variant.PID_FILE for seen in own):
        summary = "systemd did not find the daemon's pid file when it looked. If the daemon runs, that does no harm."
    else:
        summary += f', and these lines do not say why. They end with: "{own[0].words[:200]}".'
    if context.shows(Variant.PID_FILE):
        fix.append(say("PIDFile in the unit must be the same path as SlurmdPidFile, SlurmctldPidFile or PidFile."))
    if daemon:
        fix += context.there(f"journalctl -u {daemon} -n 50 --no-pager")
    foreground = f"`{daemon} -Dvv`" if daemon else "`slurmd -Dvv` or `slurmctld -Dvv`"
    fix.append(say(f"Run it in the foreground, as {foreground}, and give the output to `nodeward doctor`."))
    return Advice(summary, fix)


def unknown_error(context: Context) -> Advice:
    errors = counted(len({seen.wording for seen in context.case.observations}), "error")
    summary = f"Slurm logged {errors} that doctor has no rule for, so it cannot tell the cause or the harm. "
    return Advice(summary + context.said(), [say("Read the lines around each error, in the logs of both ends.")])
