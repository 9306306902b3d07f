"""Advice for nodes that were drained over the start or the end of a job."""

from nodeward.doctor.advice import steps
from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.steps import RELEASE_HELD, say
from nodeward.doctor.evidence import Variant

_RELEASE = [say("Release the jobs that were held after a failed launch."), RELEASE_HELD]


def _script_failed(context: Context, name: str) -> str:
    status = context.figure()
    return (
        f"The site's {name} script failed{f' with status {status}' if status else ''}, and Slurm drains the node for "
        "that. Why it failed is in that node's slurmd log, or in the script's own output; slurmctld does not know."
    )


def prolog_failed(context: Context) -> Advice:
    summary = f"{_script_failed(context, 'Prolog')} The job is requeued and held, and stays so until it is released."
    fix = [*context.slurmd_log("prolog"), say("Mend the script. It must be executable on the node, and exit with 0.")]
    return Advice(summary, [*fix, *context.resume(), *_RELEASE])


def epilog_failed(context: Context) -> Advice:
    fix = [*context.slurmd_log("epilog"), say("Mend the script, and finish the clean-up that it left undone.")]
    return Advice(_script_failed(context, "Epilog"), [*fix, *context.resume()])


def controller_prolog_failed(context: Context) -> Advice:
    summary = "PrologSlurmctld failed on the controller, so the job was requeued or cancelled. No node is at fault."
    fix = ["scontrol show config | grep PrologSlurmctld", say("Run that program as SlurmUser, and mend it.")]
    return Advice(summary, [*fix, *_RELEASE])


def unkillable_step(context: Context) -> Advice:
    summary = (
        "A job's processes outlived SIGKILL for UnkillableStepTimeout, so Slurm drained the node. They were most "
        "likely stuck in the kernel, on a slow or hung file system or a GPU driver. Check that they are gone before "
        "resuming. If they do end, only late, raise UnkillableStepTimeout; SlurmdTimeout has no bearing on this."
    )
    fix = [
        *steps.on(context.nodes, 'ps -eo stat,pid,user,wchan:30,args | grep -E "^D|[s]lurmstepd" || true'),
        say("If some stay in state D, mend what they wait for, or reboot the node."),
        *context.resume("they are gone"),
        say("If it recurs: set UnkillableStepTimeout=180 or more in slurm.conf, and `scontrol reconfigure`."),
    ]
    return Advice(summary, fix)


def setup_failed(context: Context) -> Advice:
    summary = (
        "slurmd could not set up or finish a job, so Slurm drained the node. The usual causes are a user that the "
        "node does not know, a full or missing folder, and cgroups. The node's slurmd log says which."
    )
    return Advice(summary, [*context.slurmd_log("error"), *context.resume("that is mended"), *_RELEASE])


def spool_full(context: Context) -> Advice:
    folder = context.setting("slurmdspooldir", "/var/spool/slurmd")
    fix = [*steps.look(context.nodes, f"df -h {folder}", f"df -i {folder}"), *context.resume("there is room")]
    return Advice("The disk that holds SlurmdSpoolDir is full, so slurmd cannot store a job's script.", fix)


def duplicate_job(context: Context) -> Advice:
    summary = (
        "The node was sent a job that it still held: a requeued job came back before its first run was cleaned up, "
        "or two controllers are active at once."
    )
    fix = ["scontrol ping", *steps.on(context.nodes, "pgrep -a slurmstepd || true")]
    return Advice(summary, [*fix, *context.resume("no step of that job is left")])


def switch_cleanup_failed(context: Context) -> Advice:
    summary = "The interconnect's plugin could not free a job's resources, so Slurm drained the node."
    return Advice(summary, [*context.slurmd_log("switch"), *context.resume("they are freed, or the node has rebooted")])


def health_check_failed(context: Context) -> Advice:
    if context.shows(Variant.OF_PARALLELCLUSTER):
        summary = (
            "AWS ParallelCluster found the node unhealthy, took it out of service and ends its machine. This evidence "
            "does not show why. Collect its log of the same minute, and the node's slurmd log."
        )
        return Advice(summary, ["tail -n 200 /var/log/parallelcluster/clustermgtd", *context.slurmd_log()])
    summary = "The site's health check, NHC, drained the node. Its reason, in the evidence, names the failed check."
    return Advice(
        summary,
        [say("Mend what the check names. NHC resumes the node when it passes."), *steps.on(context.nodes, "nhc")],
    )
