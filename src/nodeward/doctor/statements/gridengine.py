"""Says what Grid Engine's errors, log lines and listings mean. The first rule that fits a line is taken."""

import re

from nodeward.doctor.hosts.gridengine import START
from nodeward.doctor.stated import NOTE, Statement
from nodeward.doctor.statements.rule import HOST, rule

LINE = re.compile(r"\d\d:\d\d:\d\d[.\d]*+\| *+\w++\|[\w.-]++\|[A-Z]\||commlib |\bsge_(?:qmaster|execd|shepherd)\b[\[:]")
"""Matches in a line that Grid Engine wrote, whatever the line says."""
ERROR = re.compile(
    r"\d\| *+\w++\|[\w.-]++\|[EC]\||commlib error|Unable to (?:run job|initialize environment)|"
    r"^(?:critical )?error: .*\b(?:qmaster|execd|SGE_)"
)
_INSTANCE = rf"[\w.-]++@{HOST}"
_ROW = rf"^{_INSTANCE} ++[BIPCN]++ ++\d++/[\d/]++ ++\S++ ++\S++ ++"
_JOB = r"^(?P<job>\d++) ++[01]\.\d++ ++\S++ ++\S++ ++"
_WHY = "qstat -j {job}"
_NAMES = "# Make every host give the same first name for each address, in /etc/hosts or DNS, or use host_aliases."
RUNNING = re.compile(rf"{_JOB}R?[rt] ")
HEADING = re.compile(r"job-ID ++prior|queuename ++qtype|HOSTNAME ++ARCH ++NCPU|scheduling info:")
WAITING = re.compile(rf"{_JOB}R?qw? ")
UNEXPLAINED = Statement(
    "job-blocked",
    "{jobs} did not start, and nothing that was shown runs or says why.",
    ("qalter -w p {job}", "qstat -f -explain aAcE", "# Give doctor that output."),
    "low",
    symptom=True,
)
RULES = (
    rule(r"client IP resolved to host name|is not identical to clients? host name|local host ?name error"
        r"|can't resolve host|(?:cannot|unable to) resolve (?:host \"|local host)"
        r"|reresolve hostname failed", "name-resolution",
        "Grid Engine cannot resolve a host's name, or the name and the address do not lead to each other. A host's "
        "own name on a 127.x line of /etc/hosts is the usual cause.", "getent hosts $(hostname)", _NAMES),
    rule(rf"host \"{HOST}\" is (?:no|neither) (?:submit|admin)", "host-not-allowed",
        "The qmaster does not know this host as a submit or an admin host, so it denies the request.",
        "qconf -ss", "qconf -sh", "# On the qmaster's host, add it with `qconf -as HOST` or `qconf -ah HOST`."),
    rule(r"denied: .{0,80}must be (?:manager|operator)", "access-denied",
        "Only a manager or an operator of Grid Engine may do that.", "qconf -sm", "# As root: qconf -am USER"),
    rule(r"Please set the environment variable SGE_ROOT|SGE_ROOT directory .{0,200}exist"
        r"|cell directory .{0,200}doesn't exist|can't (?:open|read|find) .{0,200}(?:act_qmaster|common/bootstrap)"
        r"|unable to read qmaster name"
        r"|could not get environment variable SGE_\w+_PORT", "setup-missing",
        "The command cannot find its Grid Engine cell: SGE_ROOT, SGE_CELL or a port is not set, the cell's "
        "folder is not there, or act_qmaster names no host.",
        "# Source the cell's common/settings.sh, and check that its folder is mounted."),
    rule(r"commlib error: (?:can't bind socket|endpoint is not unique)|endpoint is not unique error"
        r"|qmaster.{0,60}(?:already|still) running", "daemon-already-running",
        "Another Grid Engine daemon still holds this port or this name, so the new one cannot start.",
        "pgrep -a '^sge_'", "# Stop the old daemon, or keep it and start no other."),
    rule(r"wrong GDI version|denied: client .{0,200}uses (?:old|newer) GDI", "version-mismatch",
        "The client and the qmaster are of different versions of Grid Engine.", "# Install one version on all hosts."),
    rule(r"(?:unable to (?:send message to|contact)|can't connect to|cannot reach) qmaster|qmaster.{0,40} is down"
        r"|commlib error: (?:got select error|can't connect to service)|failed receiving gdi request"
        r"|can't get configuration from qmaster", "controller-unreachable",
        "Grid Engine's qmaster does not answer. If the connection was refused, no qmaster listens on that host and "
        "port: it is not running, or act_qmaster or SGE_QMASTER_PORT is wrong. Otherwise it may be overloaded, or "
        "behind a firewall.", START, "qstat -g c"),
    rule(r"(?:can't|cannot) (?:chdir to|open output file|stat\(\) .{0,300}as std(?:out|err)_path)"
        r"|can't open .{0,300}as dummy input", "job-setup-failed",
        "Grid Engine could not start a job, because its working folder or its output file cannot be used on the "
        "host. The job stays in state Eqw until its error is cleared.",
        "# Create or mount the folder on the host, and let the job's user write to it. Then: qmod -cj JOBID"),
    rule(r"can't get password entry for user", "job-setup-failed",
        "Grid Engine could not start a job, because the host does not know the job's user.",
        "# Make `getent passwd USER` work on the host, and restart sge_execd. Then: qmod -cj JOBID"),
    rule(r"(?:unable to find|can't find|No such) shell|execvlp\(.{0,300}failed", "job-setup-failed",
        "Grid Engine could not run the job's script or its shell. A script with Windows line ends does that too.",
        "# Check the script's first line and the queue's shell, or submit with -S /bin/bash."),
    rule(rf"marked QERROR as result of .{{0,80}}?at host {HOST}|{_ROW}[a-zA-Z]*E[a-zA-Z]*$"
        rf"|\"{_INSTANCE}\" dropped because it is in error", "queue-error",
        "A job could not be started for a fault of the host. The queue takes no job there until its error is cleared.",
        "qstat -f -explain E", "# Mend what the execd's messages file names. Then: qmod -cq QUEUE@HOST"),
    rule(rf"{_ROW}[a-zA-Z]*u[a-zA-Z]*$|^{HOST} ++(?:lx|sol|darwin)[\w-]++(?: ++\d++){{1,4}} ++- ++[\d.]++[MGT] ++- "
        rf"|^(?!global ){HOST}(?: ++-){{7,10}}$|\"{_INSTANCE}\" dropped because it is temporarily not available"
        r"|no execd known on host", "not-responding",
        "The qmaster hears nothing from sge_execd on these hosts, or cannot use them, so no job starts there.",
        "# On the host, read sge_execd's messages file, and start it. Check its name, and ports 6444 and 6445.",
        "qstat -f -explain aAcE", confidence="medium"),
    rule(rf"{_ROW}[a-zA-Z]*c[a-zA-Z]*$", "queue-ambiguous",
        "Two host groups give one queue setting different values, so it takes no job there.", "qstat -f -explain c"),
    rule(rf"{_ROW}[a-zA-Z]*[dDsSC][a-zA-Z]*$|\"{_INSTANCE}\" dropped because it is (?:disabled|suspended)",
        "out-of-service", "A queue is disabled or suspended on {nodes}, so no job starts in it there.",
        "# If it should be open: qmod -e QUEUE@HOST, or qmod -usq QUEUE@HOST", symptom=True),
    rule(rf"{_ROW}[aA]++$|\"{_INSTANCE}\" (?:dropped because it is overloaded|is in suspend alarm)",
        "job-blocked",
        "A queue is over a load threshold on {nodes}, so jobs wait until the load falls.",
        "qstat -f -explain a", "# If the load is as it should be, raise load_thresholds with `qconf -mq QUEUE`.",
        symptom=True),
    rule(rf"{_ROW[:-3]}$", NOTE, "Grid Engine's queues are in service on {nodes}."),
    rule(r"[Nn]o suitable queues|(?:is )?not allowed to run in any queue", "job-never-starts",
        "No queue offers what the job asks for to this user, so it cannot start unless the job or the queues change.",
        "qstat -g c", "# Submit it with `-w v` to see what each queue lacks. Check that a queue has hosts."),
    rule(r"unknown resource \"|[Jj]ob (?:was rejected because (?:it|job) requests|rejected: ).{0,80}"
        r"(?:unknown queue|parallel environment|project)", "request-refused",
        "The job names a resource, queue, project or parallel environment that this cell does not have or allow.",
        "qconf -sc", "qconf -sql", "qconf -spl", "# Use one of those names, or add the one that is missing."),
    rule(r"cannot run in PE \"[^\"]*+\" because it only offers", "job-blocked",
        "The parallel environment offers the job too few slots. It starts when enough are free, but never if the "
        "PE's slots, its allocation_rule or the job's other requests rule that out.",
        "qalter -w v {job}", "qconf -spl", "# Read `qconf -sp PE`, and the queue's pe_list.", confidence="medium"),
    rule(r"cannot run (?:(?:in queue|at host|on host)(?: instance)? \"|globally|because it exceeds limit)",
        "job-blocked",
        "The job asks for more than some queues or hosts offer now, or may not use them.",
        "# This says whether it could start on an empty cluster:", "qalter -w v {job}",
        confidence="medium", symptom=True),
    rule(r"dropped because (?:it is full|of overload or full)", NOTE, "A job can start later: queues are full."),
    rule(r"exceeded hard wallclock time|exceeds job hard limit|qmaster enforced h_rt", "job-failed",
        "Grid Engine killed a job that passed its limit of time or memory.", "# Ask for more with -l h_rt or h_vmem."),
    rule(rf"{_JOB}Eh?R?qw |^error reason ++\d++:", "job-blocked",
        "{jobs} cannot start until somebody acts: a start failed, and left the state Eqw.",
        _WHY, "# Mend what its `error reason` names. Then: qmod -cj {job}", symptom=True),
    rule(r"(?:sge|gridengine-)[\w.-]*+: (?:Failed with|[Mm]ain process exited, code=[kd])"
        r"|sge_\w++ (?:didn't start|start problem)|Failed to start .{0,40}(?:Grid ?Engine|SGE)", "daemon-stopped",
        "A Grid Engine daemon stopped or did not start.",
        "# Read its messages file. Before it has one, it writes to /tmp/sge_messages or /tmp/execd_messages.*",
        confidence="low", symptom=True),
    rule(rf"{_JOB}hR?(?:qw|wq) ", NOTE, "{jobs}: held by a person, or waiting for another job to end (hqw)."),
)  # fmt: skip
