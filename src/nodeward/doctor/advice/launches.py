"""Advice for jobs that were refused, could not be launched, or were ended."""

from nodeward.doctor.advice import steps
from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.steps import RELEASE_HELD, say
from nodeward.doctor.evidence import Variant

_REFUSALS = {
    "Invalid account": "The user has no association with that account and partition; see `sacctmgr show assoc`.",
    "nvalid partition": "No partition has that name; `sinfo -s` lists them.",
    "No partition specified": "No partition has Default=YES, so the job must name one.",
    "Invalid qos": "The QOS does not exist, or the user's association does not have it.",
    "generic resource": "No node has that resource, or GresTypes lacks it; see `sinfo -o '%N %G'`.",
    "Memory specification": "No node has that much RealMemory, which is 1 MB unless slurm.conf sets it.",
    "node configuration is not available": "No node has all that the job asks for; see `sinfo -o '%N %c %m %G %f'`.",
    "accounting/QOS policy": "The job is over a limit of its association or QOS; see `sacctmgr show qos`.",
    "time limit is invalid": "The time limit is missing or over the partition's MaxTime.",
    "More processors requested": "The step asks for more CPUs than its job or its partition has.",
    "step creation": "Other steps hold the job's CPUs or memory; `srun --overlap` shares them.",
    "DOS line breaks": "The script has Windows line ends; convert it with dos2unix.",
}


def spank_failed(context: Context) -> Advice:
    summary = f"{context.exited()}A SPANK plugin failed. {context.said()}"
    if any("Permission denied" in seen.line for seen in context.case.observations):
        summary += " It lacks permission on the path that the evidence names."
    fix = [say("Mend what the plugin names. plugstack.conf lists the plugins; rebuild them after each Slurm upgrade.")]
    return Advice(summary, [*fix, *context.slurmd_log("spank"), *context.resume("that is mended")])


def task_plugin_failed(context: Context) -> Advice:
    summary = f"Slurm could not place or bind a job's tasks on the node's CPUs. {context.said()}"
    fix = [
        *steps.look(context.nodes, "slurmd -C"),
        say("Compare that with the node's line in slurm.conf, and check that slurmd may use all of those CPUs."),
        say("A job that is submitted from inside another inherits SLURM_CPU_BIND; try `srun --cpu-bind=none`."),
    ]
    return Advice(summary, fix)


def task_prolog_failed(context: Context) -> Advice:
    summary = f"A TaskProlog or TaskEpilog script failed. {context.said()}"
    return Advice(
        summary, [say("The script must exist on the node, be executable by the job's user, and exit with 0.")]
    )


def user_unknown(context: Context) -> Advice:
    summary = f"A host does not know the job's user. {context.said()}"
    fix = [
        say("Run `id USER` on the node and on the controller. Add the user with the same uid, or mend sssd or LDAP.")
    ]
    return Advice(summary, [*fix, *context.resume("the user is known")])


def mpi_failed(context: Context) -> Advice:
    summary = f"Slurm's MPI plugin failed. {context.said()}"
    fix = ["srun --mpi=list", say("Use a listed type. For pmix, every node needs the PMIx that Slurm was built with.")]
    return Advice(summary, fix)


def job_files(context: Context) -> Advice:
    summary = f"A job could not use its program, its folder or its output file. {context.said()}"
    fix = [say("Check that the path exists on the node, is mounted, has room, and is open to the job's user.")]
    return Advice(summary, [*fix, *context.resume("that is mended")])


def timeout(context: Context) -> Advice:
    summary = (
        "srun got no answer from the node's slurmd in time. This evidence cannot tell why. Check the munge key first, "
        "then the clocks, then a firewall between the two hosts. A node that is overloaded looks the same."
    )
    fix = [
        *steps.each(context.nodes[:1], lambda node: f"munge -n | ssh {node} unmunge"),
        "date -u",
        *steps.look(context.nodes, "date -u"),
        say("The node must also be able to connect back to srun's host, on the ports of SrunPortRange."),
        *context.slurmd_log(),
    ]
    return Advice(summary, fix)


def failed(context: Context) -> Advice:
    summary = "A job's launch failed on its node, for a cause that this evidence does not show. Collect slurmd's log."
    fix = [*context.slurmd_log(), say("Give that log to `nodeward doctor`.")]
    if any("held" in seen.line for seen in context.case.observations):
        fix += [say("Once the cause is mended, release the jobs that were held."), RELEASE_HELD]
    return Advice(summary, fix)


def request_refused(context: Context) -> Advice:
    lines = " ".join(seen.line for seen in context.case.observations)
    meanings = [meaning for words, meaning in _REFUSALS.items() if words in lines]
    summary = " ".join([f"Slurm refused a job or a step. {context.said()}", *meanings])
    return Advice(
        summary, [say("Change the request, or the limit. `sbatch --test-only` tries one without running it.")]
    )


def job_ended(context: Context) -> Advice:
    if context.shows(Variant.OUT_OF_MEMORY):
        summary = "A job used more memory than it was given, and was killed."
        return Advice(summary, [say("Ask for more with --mem or --mem-per-cpu. `sacct -o MaxRSS,ReqMem` shows both.")])
    summary = f"A job failed or was ended before it finished. {context.said()}"
    return Advice(summary, [say("Read the job's own output, and `sacct -j JOB -o State,ExitCode,Elapsed,Timelimit`.")])
