"""Says what the errors, log lines and listings of Torque and OpenPBS mean. The first rule that fits is taken."""

import re

from nodeward.doctor.hosts.pbs import START
from nodeward.doctor.stated import NOTE, Statement
from nodeward.doctor.statements.rule import HOST, rule

LINE = re.compile(
    r"\d\d:\d\d:\d\d[.\d]*+;[0-9a-f]{2,4};|\b(?:pbs_(?:mom|server|sched|comm|iff)|PBS_Server|trqauthd|Server@[\w.-]++)"
    r"(?:\[\d++\])?: |^(?:qsub|qstat|qmgr|qdel|qrun|pbsnodes|qnodes)(?: obj=[^:]*+)?: "
)
"""Matches in a line that PBS wrote, whatever the line says."""
ERROR = re.compile(
    r"LOG_(?:ERROR|CRITICAL|ALERT)|;(?:0001|01);.*(?:[Ee]rror|[Ff]ail|\(\d++\) in |[Uu]nable|[Cc]ould not|[Cc]annot)"
    r"|\bmessage= ?ERROR|Reject reply code|^(?:qsub|qstat|qmgr|qdel|qrun|pbsnodes|qnodes|pbs_\w++)(?: obj=[^:]*+)?: "
    r"(?!waiting for job|job \S++ (?:ready|completed))|\(\d++\) in \w++, "
)
_JOB = r"^(?P<job>\d++)(?:\[\d*+\])?\.[\w.*-]*+ .{0,200} "
_NODE = rf"^{HOST}:? ++(?:state = )?"
_LISTED = r"(?:[a-z-]++,)*"
RUNNING = re.compile(rf"{_JOB}[RE] ++\S++$|^job_state = R")
HEADING = re.compile(r"Job [Ii][Dd](?: ++(?:Name|Username)|: \d)")
WAITING = re.compile(rf"{_JOB}Q ++\S++$|^job_state = Q")
UNEXPLAINED = Statement(
    "job-blocked",
    "{jobs} did not start, and nothing that was shown runs or says why. Often no scheduler runs (pbs_sched, Maui or "
    "Moab), scheduling is off, or no node is free.",
    ("qstat -f {job}", "pbsnodes -a", "qmgr -c 'list server scheduling'", "# Give doctor that output."),
    "low",
    symptom=True,
)
RULES = (
    rule(r"another (?:mom|server|scheduler|pbs_comm) (?:is )?running|(?:pbs_|Server@|PBS_Server).{0,200}"
        r"Address already in use", "daemon-already-running",
        "An older PBS daemon of this kind still runs, and holds the lock file or the port, so the new one exits.",
        "pgrep -a '^pbs_'", "# Stop the old daemon and start the new one. Remove the lock only if none runs."),
    rule(r"could not connect to trqauthd|socket_connect_unix failed", "trqauthd-down",
        "Torque's trqauthd does not run on this host, so no command can reach the server.",
        "# On the host where the command failed, start trqauthd as root."),
    rule(r"(?:PBS|pbs_|Server@|qsub|qstat|qmgr|pbsnodes).{0,200}(?:[Cc]annot resolve|[Cc]ould not resolve|"
        r"[Uu]nable to (?:resolve|get my (?:full |host ?)name)|Unknown Host|getaddrinfo)|Access from host not allowed"
        r"|Invalid local hostname|Could not find any usable IP address", "name-resolution",
        "PBS cannot resolve a host's name, or does not accept the name that the address leads to.",
        "getent hosts $(hostname)",
        "# Give each host one name, on an address that is not loopback. Use it in server_name or pbs.conf too."),
    rule(r"(?:PBS data ?service|[Dd]ata [Ss]ervice).{0,60}(?:fail|not running|[Cc]ould not)|(?:Failed to|[Cc]ould not|"
        r"[Uu]nable to) (?:start|connect to) PBS [Dd]ata ?service", "database-failed",
        "OpenPBS cannot start or reach its PostgreSQL data service, so the server does not start.",
        "# Read the newest log under PBS_HOME/datastore, and check that the service's user owns that folder."),
    rule(r"[Cc]annot connect to (?:default |specified )?server|Unable to communicate with [\w.-]++\("
        r"|pbs_iff: cannot connect to host", "controller-unreachable",
        "pbs_server does not answer. It is not running, the server's name is wrong, or port 15001 is blocked.",
        START, "qstat -B"),
    rule(r"pbs_iff: (?:error returned|all reserved)|(?:qsub|qstat|qmgr|pbsnodes): Invalid credential",
        "authentication-failed", "The PBS server could not authenticate the command.",
        "# Check that pbs_iff is setuid root, that reserved ports are free, and that the clocks agree.",
        confidence="medium"),
    rule(r"Bad UID for job execution", "request-refused",
        "PBS refuses the job's user: it is root, the server does not know it, or the submit host is not trusted.",
        "# Submit as an ordinary user that the server knows. For another host, set submit_hosts (Torque) or flatuid."),
    rule(r"Unauthorized Request", "access-denied",
        "The PBS server does not allow this user on this host to do that.",
        "qmgr -c 'list server'", "# Check managers and acl_hosts against the name by which the server knows the host."),
    rule(r"bad attempt to connect from|unauthorized (?:host|request from)|address not trusted", "host-not-allowed",
        "A PBS daemon refused a host that it does not trust.",
        "# Check the server's list of nodes, $pbsserver or $clienthost in mom_priv/config, and the hosts' names."),
    rule(r"No default queue specified|qsub: .{0,80}(?:Unknown queue|Queue is not enabled)", "request-refused",
        "The job names no queue that exists and is enabled.", "qstat -Q",
        "# Name a queue with -q, or set one with qmgr -c 'set server default_queue=NAME'."),
    rule(r"Job (?:exceeds|violates) queue(?: and/or server)? resource limits|cannot locate feasible nodes"
        r"|qsub: .{0,80}(?:Unknown resource|Illegal attribute or resource|would exceed|Job rejected by all)",
        "request-refused", "The job asks for resources that the queue or the nodes do not have or allow.",
        "qstat -Qf", "pbsnodes -a", "# Ask for less, or correct the limits or the nodes' resources."),
    rule(r"Can Never Run", "job-never-starts",
        "A job can never start without a change: the scheduler finds no nodes that could ever meet its request.",
        "pbsnodes -a", "# Compare the resource in the evidence with the nodes', and submit the job again."),
    rule(r"Not Running: Queue not started|^(?:set \w++ \S++ |set server )?(?:started|scheduling) = False",
        "job-blocked",
        "The queue is stopped or scheduling is off, so jobs cannot start until somebody acts.",
        "# Turn it on: qmgr -c 'set queue NAME started=true', or qmgr -c 'set server scheduling=true'"),
    rule(r"too many failed attempts to run", "job-blocked",
        "PBS holds a job whose start failed too often. Often the node does not know the user, or lacks the home.",
        "# Read the mom's log on the node, and mend what it names. Then: qrls -h s JOBID"),
    rule(r"Not Running: ", "job-blocked",
        "The scheduler cannot start a job now, for the reason in its comment. It starts when that is free, but never "
        "if no node in service has it.", "pbsnodes -a", confidence="medium", symptom=True),
    rule(r"Unable to copy file|[Pp]ost job file processing error|sys_copy.{0,200}failed", "output-not-delivered",
        "The mom could not copy a job's output back, so it stays in the node's undelivered folder.",
        "# Set $usecp in mom_priv/config for shared folders, or let the user scp to the submit host with no password."),
    rule(r"prolog/epilog failed|(?:prolog|epilog)ue.{0,80}nonzero", "prolog-failed",
        "A prologue or epilogue script failed on a node, so its job was requeued or ended. The node may still be free.",
        "# On the node, run the script that the evidence names, and make it exit with 0."),
    rule(r"in error on line \d++ of file|(?:[Ee]rror|[Ff]ailed).{0,60} line \d++ (?:of|in) .{0,80}(?:nodes|config)",
        "conf-error", "PBS cannot read a line of one of its files.",
        "# Correct the line that the evidence names, under PBS_HOME, and start the daemon again."),
    rule(r"No Password Entry for User", "job-setup-failed", "The node does not know the job's user.",
        "# Make `getent passwd USER` work on the node."),
    rule(r"PBS: job killed: \w++ .{0,60}exceeded limit", "job-failed",
        "PBS killed a job that passed the limit in the evidence.", "# Ask for more of that resource with -l."),
    rule(r"Server has no node list|pbsnodes: .{0,60}node list is empty", "setup-missing",
        "The PBS server has no node, so no job can run.", "# Add one: qmgr -c 'create node HOST'"),
    rule(rf"{_NODE}(?<== ){_LISTED}(?:down|state-unknown)\b|{_NODE}{_LISTED}state-unknown|{_NODE}down,offline"
        rf"|;Node;{HOST};node down|[Nn]ode {HOST} not detected in \d++ seconds", "not-responding",
        "The PBS server hears nothing from pbs_mom on these nodes, so no job starts there.",
        "# On the node, read the newest file in mom_logs, and start pbs_mom. Check the server's name in its config, "
        "the hosts' names, and ports 15001 to 15003 and 17001.", "pbsnodes -l", confidence="medium"),
    rule(rf"{_NODE}(?<== ){_LISTED}offline", "out-of-service",
        "PBS has {nodes} offline, so no job starts there. A person, a hook or a health check did that.",
        "pbsnodes -ln", "# To put one back: pbsnodes -c NODE on Torque, or pbsnodes -r NODE", symptom=True),
    rule(rf"{_NODE}(?<== )(?:free|job-|busy)", NOTE, "PBS has {nodes} in service."),
    rule(rf"{_JOB}H ++\S++$", NOTE, "{jobs}: held by a person, for a dependency or after failed starts; see qstat -f."),
    rule(r"pbs_\w++ (?:startup failed|is not running|dead but)|\b(?:pbs\w*+|trqauthd)\.service: Failed with"
        r"|Failed to start .{0,40}(?:Portable Batch|TORQUE)|pbsd_init failed", "daemon-stopped",
        "A PBS daemon stopped or did not start.",
        "# Read the newest file in its log folder under PBS_HOME.", confidence="low", symptom=True),
)  # fmt: skip
