"""Advice for a daemon that cannot start."""

import re
from pathlib import PurePosixPath

from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.advice.steps import say
from nodeward.doctor.evidence import Sure, Variant

_PLAIN_PATH = re.compile(r"(?:/\w[\w.-]*)+/?", re.ASCII)
_BUILT_WITH = {
    "cgroup/v2": "the dbus and kernel (bpf) headers",
    "munge": "munge's headers",
    "mysql": "MariaDB's or MySQL's headers",
    "jwt": "libjwt's headers",
    "auth/slurm": "libjwt's headers",
    "cred/slurm": "libjwt's headers",
    "lua": "Lua's headers",
    "nvml": "NVIDIA's NVML",
    "json": "json-c's headers",
}
_RENAMED = {"select/cons_res": "select/cons_tres", "accounting_storage/filetxt": "accounting_storage/slurmdbd"}
_PORTS = {"slurmd": ("slurmdport", "6818"), "slurmctld": ("slurmctldport", "6817"), "slurmdbd": ("dbdport", "6819")}


def slurms_paths(context: Context) -> list[str]:
    """Return the paths in the evidence that a command may change: plain ones that are named for Slurm."""
    configured = {context.evidence.conf.get(key) for key in ("statesavelocation", "slurmdspooldir")}
    plain = (path for path in context.details() if _PLAIN_PATH.fullmatch(path))
    return [path.rstrip("/") for path in plain if "slurm" in path.lower() or path in configured][:3]


def unit_not_started(context: Context) -> Advice:
    if context.shows(Variant.BAD_UNIT):
        summary = f"systemd could not run {context.daemon('the daemon')} at all. {context.said()}"
        fix = [say("The unit must be installed and not masked, and its ExecStart and User must exist on that host.")]
        return Advice(summary, [*fix, "systemctl daemon-reload", *context.start_again()])
    path = next(filter(_PLAIN_PATH.fullmatch, context.details()), "")
    summary = (
        f"systemd never started {context.daemon('the daemon')}, because a condition in its unit was not met"
        f"{f': {path} was absent when systemd checked' if path else ''}. If the file is on a share, the share may not "
        "have been mounted yet. A configless node never has slurm.conf."
    )
    fix = [
        *context.there(f"ls -l {path}" if path else f"systemctl cat {context.daemon('slurmd')}"),
        say("Put the file there. For a share, add RequiresMountsFor= with its folder to the unit."),
        say("On a configless node, clear the condition: put an empty ConditionPathExists= in a drop-in."),
    ]
    return Advice(summary, [*fix, *context.start_again()])


def config_missing(context: Context) -> Advice:
    summary = f"{context.exited()}A config file is missing, empty or unreadable. {context.said()}"
    fix = [say("Put the file there and let SlurmUser read it, or correct the path in SLURM_CONF or the Include line.")]
    return Advice(summary, [*fix, *context.start_again()])


def config_fetch_failed(context: Context) -> Advice:
    if context.shows(Variant.NO_SERVER):
        summary = (
            f"{context.exited()}Slurm found no slurm.conf on this host, and no DNS SRV record of a controller to "
            "fetch one from."
        )
        fix = [
            say("Put slurm.conf where this build looks for it, usually /etc/slurm, or name it in SLURM_CONF."),
            say("On a configless node, start slurmd with --conf-server HOST, or add the _slurmctld._tcp record."),
        ]
        return Advice(summary, [*fix, *context.start_again()])
    summary = (
        f"{context.exited('slurmd')}The node could not fetch its config from slurmctld. {context.said()} "
        "The controller may not have been ready yet. It also needs an open port, and "
        "SlurmctldParameters=enable_configless."
    )
    fix = [
        "scontrol ping",
        "scontrol show config | grep enable_configless",
        *context.start_again("slurmd"),
        say("To have it try again by itself, put Restart=on-failure and RestartSec=10 in a drop-in of slurmd's unit."),
    ]
    return Advice(summary, fix)


def folder_unusable(context: Context) -> Advice:
    usual = "slurmctld" if context.shows(Variant.OF_STATE) else "slurmd" if context.shows(Variant.OF_SPOOL) else ""
    what = {"slurmctld": "its StateSaveLocation", "slurmd": "its SlurmdSpoolDir"}.get(usual, "a folder that it needs")
    summary = f"{context.exited(usual)}Slurm cannot create or write to {what}. {context.said()}"
    if any("No space left" in seen.line for seen in context.case.observations):
        return Advice(f"{summary} The disk is full.", [say("Make room on that disk."), *context.start_again(usual)])
    summary += " Slurm creates no parent folders, and the daemon's user must be able to write there."
    files = {seen.detail for seen in context.case.observations if seen.variant is Variant.OF_A_LOG}
    folders = [str(PurePosixPath(path).parent) if path in files else path for path in slurms_paths(context)]
    # A log or a pid file may lie directly in a folder of the system's, which must keep its owner.
    folders = [folder for folder in dict.fromkeys(folders) if "slurm" in folder.lower() or not files]
    daemon, user = context.daemon(usual), context.setting("slurmuser", "slurm")
    commands = [f"mkdir -p {folder}" for folder in folders]
    if daemon != "slurmd":
        commands += [f"chown {user} {folder}" for folder in folders] + [f"chmod u+rwx {folder}" for folder in folders]
    fix = [say("If the folder belongs on a share, mount that first, or the daemon starts without its old files.")]
    if commands:
        fix += context.there(*commands, usual=usual)
    else:
        fix.append(say("Create a folder that the daemon's user owns, and name it in slurm.conf."))
    return Advice(summary, [*fix, *context.start_again(usual)])


def key_file(context: Context) -> Advice:
    summary = f"{context.exited()}The key of auth/slurm or auth/jwt cannot be used. {context.said()}"
    if context.shows(Variant.TOO_OPEN) and (paths := slurms_paths(context)):
        fix = context.there(*(f"chmod 600 {path}" for path in paths))
    else:
        fix = [say("Copy the cluster's key to that path. SlurmUser must own it, with mode 600.")]
    return Advice(summary, [*fix, *context.start_again()])


def plugin_missing(context: Context) -> Advice:
    if not (plugins := context.details()[:3]):
        summary = f"{context.exited()}A part of Slurm is not where it is looked for. {context.said()}"
        return Advice(summary, [say("Install all of Slurm there, or correct PluginDir."), *context.start_again()])
    summary = (
        f"{context.exited()}This build of Slurm has no {' and no '.join(plugins)} plugin in PluginDir. Either the "
        "name is wrong for this release, or the plugin was not built or installed."
    )
    fix = []
    for plugin in plugins:
        needs = next((needs for name, needs in _BUILT_WITH.items() if name in plugin), "the library that it needs")
        if plugin in _RENAMED:
            fix.append(say(f"Newer releases have no {plugin}. Use {_RENAMED[plugin]} in slurm.conf."))
        else:
            fix.append(say(f"Check the name {plugin}. Install its package, or rebuild Slurm with {needs} installed."))
    if "cgroup/v2" in plugins:
        fix.append(say("Or, on a host that boots with cgroup v1, set CgroupPlugin=cgroup/v1 in cgroup.conf."))
    return Advice(summary, [*fix, *context.start_again()])


def plugin_failed(context: Context) -> Advice:
    if context.shows(Variant.NO_LIBRARY):
        summary = f"{context.exited()}A library or a plugin could not be loaded. {context.said()}"
        fix = [say("Run `ldd` on that file. Install the library that it lacks, or rebuild it for this Slurm.")]
    else:
        summary = f"{context.exited()}A plugin is missing or did not start; these lines do not say which. "
        summary += context.said()
        fix = [
            *(say(f"Check the name {plugin}. Its file must be in PluginDir.") for plugin in context.details()[:3]),
            say("If it is there, run the daemon with -Dvvv, and read the plugin's own error just above this line."),
        ]
    return Advice(summary, [*fix, *context.start_again()])


def cgroup_failed(context: Context) -> Advice:
    lead = context.exited("slurmd")
    if context.shows(Variant.NO_DBUS):
        summary = (
            f"{lead}The cgroup/v2 plugin cannot reach the system's dbus, through which it asks systemd for a scope."
        )
        fix = [
            *context.there("systemctl start dbus", usual="slurmd"),
            say("Where there is no systemd, as in a container, set IgnoreSystemd=yes in cgroup.conf instead."),
        ]
    elif context.shows(Variant.NOT_MOUNTED):
        summary = f"{lead}The host's cgroups are not mounted as Slurm's cgroup plugin expects. {context.said()}"
        fix = [
            *context.there("findmnt -t cgroup,cgroup2", usual="slurmd"),
            say("Set CgroupPlugin in cgroup.conf to the version that is mounted. Slurm has cgroup/v2 from 22.05."),
            say("For an older Slurm, boot with systemd.unified_cgroup_hierarchy=0. A container must be privileged."),
        ]
    else:
        summary = f"{lead}Slurm could not set up or use a cgroup. {context.said()}"
        fix = [
            *context.there("findmnt -t cgroup,cgroup2", usual="slurmd"),
            say("slurmd must run as root, with Delegate=yes in its unit, and be able to write to /sys/fs/cgroup."),
            say("To do without cgroups, set ProctrackType=proctrack/linuxproc and remove the other cgroup plugins."),
        ]
    return Advice(summary, [*fix, *context.start_again("slurmd")])


def port_in_use(context: Context) -> Advice:
    summary = (
        f"{context.exited()}Another process listens on the daemon's port. Often that is an earlier copy of the same "
        "daemon, which was started by hand."
    )
    port = str(context.figure() or context.setting(*_PORTS.get(context.daemon(), ("", ""))))
    listing = f"ss -ltnp sport = :{port}" if port else "ss -ltnp"
    fix = [*context.there(listing), say("Stop that process, or give the daemon another port.")]
    return Advice(summary, [*fix, *context.start_again()])


def wrong_host(context: Context) -> Advice:
    summary = f"The daemon was started on a host that its config does not name for it, so it exits. {context.said()}"
    fix = [
        "hostname -s",
        say("Make that name SlurmctldHost in slurm.conf (ControlMachine before 18.08), or DbdHost in slurmdbd.conf."),
    ]
    return Advice(summary, [*fix, *context.start_again()])


def wrong_user(context: Context) -> Advice:
    summary = f"{context.exited()}The daemon was started as a user that it cannot run as. {context.said()}"
    fix = [say("Start slurmd as root, and slurmctld and slurmdbd as root or SlurmUser. Check User= in the unit.")]
    return Advice(summary, [*fix, *context.start_again()])


def state_damaged(context: Context) -> Advice:
    summary = f"{context.exited('slurmctld')}A file in StateSaveLocation is missing or damaged. {context.said()}"
    fix = [
        say("Copy the whole folder somewhere safe, and check that its disk is not full."),
        say("Put the file's .old copy in its place. Failing that, `slurmctld -i` starts without what the file held."),
    ]
    return Advice(summary, [*fix, *context.start_again("slurmctld")])


def cluster_name_mismatch(context: Context) -> Advice:
    summary = (
        "slurmctld exited, because the state in StateSaveLocation was saved under another cluster name or id than "
        "slurm.conf or slurmdbd now gives. The check keeps two clusters from sharing one folder."
    )
    paths = slurms_paths(context)
    fix = [say("If the change is a mistake, undo it in ClusterName or StateSaveLocation. If it is meant:")]
    fix += [f"mv {path} {path}.bak" for path in paths] or [say("Move the file clustername out of StateSaveLocation.")]
    return Advice(summary, [*fix, *context.start_again("slurmctld")], Sure.HIGH)
