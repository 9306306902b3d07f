"""Gives the meaning and the fix of each cause. The report lists causes in the order of this table."""

from collections.abc import Callable
from dataclasses import replace

from nodeward.core.model.node import ReasonTag
from nodeward.doctor import cases, messages
from nodeward.doctor.advice import (
    accounting,
    gpus,
    handshake,
    jobs,
    launches,
    silence,
    slurm_conf,
    starts,
    steps,
    unexplained,
)
from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.steps import say
from nodeward.doctor.checks import controllers
from nodeward.doctor.report import brief
from nodeward.schedulers.notes import SUFFIXES

# First what cuts nodes off or can spread to all of them, then what drains a node, then what only might.
ADVICE: dict[str, Callable[[Context], Advice]] = {
    "munge-down": handshake.munge_down,
    "auth-key": handshake.auth_key,
    "clock-skew": handshake.clock_skew,
    "uid-mismatch": handshake.uid_mismatch,
    "version-mismatch": handshake.version_mismatch,
    "name-resolution": silence.name_resolution,
    "unit-not-started": starts.unit_not_started,
    "config-missing": starts.config_missing,
    "config-fetch-failed": starts.config_fetch_failed,
    "folder-unusable": starts.folder_unusable,
    "key-file": starts.key_file,
    "plugin-missing": starts.plugin_missing,
    "cgroup-failed": starts.cgroup_failed,
    "plugin-failed": starts.plugin_failed,
    "port-in-use": starts.port_in_use,
    "wrong-host": starts.wrong_host,
    "wrong-user": starts.wrong_user,
    "state-damaged": starts.state_damaged,
    "cluster-name-mismatch": starts.cluster_name_mismatch,
    "dbd-conf": accounting.dbd_conf,
    "database-failed": accounting.database_failed,
    "accounting-unreachable": accounting.unreachable,
    "accounting-incomplete": accounting.incomplete,
    "controller-unreachable": silence.controller_unreachable,
    controllers.CAUSE: slurm_conf.program_missing,
    "power-saving-off": slurm_conf.power_saving_off,
    "power-program-failed": silence.power_program_failed,
    "quota": silence.quota,
    "no-capacity": silence.no_capacity,
    "gres-device-missing": gpus.device_missing,
    "gres-config": gpus.config,
    "gres-count-changed": gpus.count_changed,
    "gres-count-low": gpus.count_low,
    "gres-type-mismatch": gpus.type_mismatch,
    "gres-cores": gpus.cores,
    "gres-unreadable": gpus.unreadable,
    "low-memory": slurm_conf.low_memory,
    "low-cpus": slurm_conf.low_cpus,
    "low-tmp-disk": slurm_conf.low_tmp_disk,
    "node-description": slurm_conf.node_description,
    "energy-unreadable": slurm_conf.energy_unreadable,
    "spool-full": jobs.spool_full,
    "controller-prolog-failed": jobs.controller_prolog_failed,
    "prolog-failed": jobs.prolog_failed,
    "epilog-failed": jobs.epilog_failed,
    "spank-failed": launches.spank_failed,
    "task-plugin-failed": launches.task_plugin_failed,
    "task-prolog-failed": launches.task_prolog_failed,
    "user-unknown": launches.user_unknown,
    "mpi-failed": launches.mpi_failed,
    "job-files": launches.job_files,
    "job-setup-failed": jobs.setup_failed,
    "unkillable-step": jobs.unkillable_step,
    "duplicate-job": jobs.duplicate_job,
    "switch-cleanup-failed": jobs.switch_cleanup_failed,
    "health-check-failed": jobs.health_check_failed,
    "launch-timeout": launches.timeout,
    "launch-failed": launches.failed,
    "not-responding": silence.not_responding,
    "resume-timeout": silence.resume_timeout,
    "reboot-timeout": silence.reboot_timeout,
    "unexpected-reboot": silence.unexpected_reboot,
    "daemon-stopped": unexplained.daemon_stopped,
    messages.REFUSED: handshake.refused,
    "invalid-registration": slurm_conf.invalid_registration,
    "out-of-service": silence.out_of_service,
    "conf-error": slurm_conf.conf_error,
    "conf-mismatch": slurm_conf.conf_mismatch,
    "power-saving-trap": slurm_conf.conf_error,
    messages.DROPPED: handshake.dropped,
    "request-refused": launches.request_refused,
    "job-ended": launches.job_ended,
    messages.UNKNOWN_ERROR: unexplained.unknown_error,
}


def advise(context: Context) -> Advice:
    """Return the advice for a case. For nodes that nodeward took out, the fix goes through it and not scontrol."""
    advice, shown = ADVICE[context.case.cause](context), context.evidence.shown
    # A node is out for this cause only if its reason says so. It may be out for being idle, and have a fault besides.
    stated = [
        node for node in context.nodes if any(seen.closed and not seen.logged for seen in context.case.about(node))
    ]
    closed = {node: shown[node].reason for node in stated if node in shown and shown[node].closed}
    held = [node for node, reason in closed.items() if SUFFIXES[ReasonTag.KEPT] in reason]
    held += [
        node
        for node in context.nodes
        if node not in shown and any(SUFFIXES[ReasonTag.KEPT] in seen.line for seen in context.case.about(node))
    ]
    ours = [node for node, reason in closed.items() if SUFFIXES[ReasonTag.OURS] in reason]
    if not held and not ours:
        return advice
    summary = f"{advice.summary} nodeward has taken {brief([*held, *ours])} out of service for this."
    if context.case.cause in cases.LAUNCH:
        return Advice(summary, [*advice.fix, say("nodeward tries again by itself, or at `nodeward retry POOL`.")])
    fix = [
        *steps.each(held[:1], lambda node: f"nodeward logs {node}"),
        say("If new machines would have the same fault, correct the image, or the pool in nodeward's config."),
        *(f"nodeward release {names}" for names in steps.lists(held)),
        *([say("nodeward puts the nodes back by itself; `nodeward why NODE` says when.")] if ours else []),
    ]
    taken = {*held, *ours}
    if others := [node for node in context.nodes if node not in taken]:
        rest = replace(context, nodes=others, closed=[node for node in context.closed if node not in taken])
        fix = [*ADVICE[context.case.cause](rest).fix, *fix]
    return Advice(summary, fix, advice.sure)
