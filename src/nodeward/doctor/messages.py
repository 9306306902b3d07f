"""What Slurm 17.11 to 26.05, munged and the clouds write in logs, and what each message points to.

A pattern sees a line with every digit turned into 0, so it must not ask for any other digit. Its named groups are
`nodes` (a host list), `host` (a name that may be a node's), `a` and `b` (figures), `detail` (a path, name or year that
the advice needs), `unit` (the daemon that the line is about), and `reason`
(a node's reason, to be diagnosed in turn).
"""

import re
from functools import partial

from nodeward.doctor.evidence import Sure, Variant
from nodeward.doctor.rules import harmless, launches, starts
from nodeward.doctor.rules.message import HANDSHAKE as HANDSHAKE
from nodeward.doctor.rules.message import NODES as _N
from nodeward.doctor.rules.message import About as About
from nodeward.doctor.rules.message import LogMessage as LogMessage

# These stand where a cause would, and are never findings.
REASON = "(reason)"
BACK = "(back)"
RESUMED = "(resumed)"
TAKEN = "(taken out by a person)"
RELOADED = "(reloaded)"
ENCODED = "(encoded)"
DECODED = "(decoded)"
RESUME_FAILED = "(resume program failed)"
ACCOUNTING_BACK = "(slurmdbd answers)"
CONTROLLER_UP = "(a controller answers)"
# These three are findings only where nothing explains them.
UNKNOWN_ERROR = "unknown-error"
REFUSED = "authentication-failed"
DROPPED = "connection-dropped"

QUOTA = (
    r"VcpuLimitExc|(?<![a-z])InstanceLimitExc|MaxSpotInstanceC|VolumeLimitExc|QUOTA_EXCEED|[qQ]uota(?:Exceed|Limit)"
    r"|Quota '?[A-Z][A-Z0-9_]++'? exceeded|Quota exceeded for|GCP Error: Quota|exceeding (?:approved|quota)"
    r"|service limits were exceeded|more vCPU capacity than your current vCPU limit|(?:[cC]ores?|CPU|regional) quota"
)
CAPACITY = (
    r"Insufficient(?:In|Host|Capacity)|LimitedInstanceCap|UnfulfillableCap|ZONE_RESOURCE_POOL_EXH"
    r"|GCP Error: ZONE_RES|AllocationFailed|SkuNotAvailable|No valid host was found|Out of host capacity"
    r"|does not have enough resources available"
)
_QUOTA_WORDS = (
    "VcpuLimitExceeded InstanceLimitExceeded MaxSpotInstanceCountExceeded VolumeLimitExceeded QUOTA_EXCEEDED "
    "quotaExceeded QuotaExceeded Quota quota limits vCPU"
)
_CAPACITY_WORDS = (
    "InsufficientInstanceCapacity InsufficientHostCapacity InsufficientCapacity UnfulfillableCapacity enough valid "
    "ZONE_RESOURCE_POOL_EXHAUSTED ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS AllocationFailed ZonalAllocationFailed "
    "SkuNotAvailable capacity LimitedInstanceCapacity"
)

_LESS = r"(?: \((?P<a>0{1,18}) ?[</] ?(?P<b>0{1,18})\))?"
_REASON = r" ?(?P<reason>(?:(?! \((?:JobId|StepId)=).){1,500})"
_PATH = r"(?P<detail>[^\s:]++)"
_MUNGE = r"(?:(?:Munge (?:de|en)code failed|signature check|munged(?:\[0+\])?|Info|Error): ++|STATUS: ++|^)"
_NO_MUNGE = r"Failed to (?:access|connect to) \"[^\"]*munge"
_NO_ANSWER = r"(?:slurm_load_\w+(?: error)?|submission failed|allocate resources): Socket timed out"
_PINGED = r"Slurmctld\((?:primary|backup0*+)\) at (?P<detail>\w[\w.-]*+)"
_LOW, _MEDIUM = Sure.LOW, Sure.MEDIUM
_on_node = partial(LogMessage, about=About.WRITER)
_either_end = partial(LogMessage, about=About.EITHER_END)
_vague = partial(_either_end, sure=Sure.LOW, follows=True)

# The first row that fits a line is taken.
MESSAGES = (
    LogMessage("Setting", REASON, rf"Setting node {_N} state to \w+ with reason:{_REASON}", closes=True),
    LogMessage(
        "reason",
        "health-check-failed",
        rf"node {_N} reason set to: (?:Scheduler health check failed|Static node maintenance: unhealthy)",
        _MEDIUM,
        variant=Variant.OF_PARALLELCLUSTER,
    ),
    LogMessage("reason", REASON, rf"node {_N} reason set to:{_REASON}", closes=True, updates=True),
    LogMessage("Setting", "out-of-service", rf"error: Setting node {_N} state to (?:DRAIN|DOWN|INVAL)", _LOW),
    LogMessage("IDLE ALLOCATED MIXED", RESUMED, rf"node {_N} state set to (?:IDLE|ALLOCATED|MIXED)"),
    LogMessage("responding", BACK, rf"Node {_N} now responding"),
    LogMessage("returned", BACK, rf"node {_N} returned to service"),
    LogMessage("reconfigure_slurm Reconfiguration", RELOADED, r"reconfigure_slurm: completed|Reconfiguration Request"),
    LogMessage("REQUEST_RECONFIGURE", RELOADED, r"Processing RPC: REQUEST_RECONFIGURE"),
    LogMessage("started", RELOADED, r"slurmctld version (?P<a>00)\.(?P<b>00)\S* started"),
    LogMessage("Registering", ACCOUNTING_BACK, r"Registering slurmctld at port 0+ with slurmdbd"),
    *harmless.MESSAGES,
    *starts.BEFORE_OTHERS,
    # Registration.
    LogMessage("different", "conf-mismatch", rf"Node {_N} appears to have a different"),
    LogMessage("real_memory", "low-memory", rf"Node {_N} has low real_memory(?: size)?{_LESS}", closes=True),
    LogMessage("low", "low-cpus", rf"Node {_N} has low (?:cpu|socket\S*+)(?: count)?{_LESS}", closes=True),
    LogMessage("tmp_disk", "low-tmp-disk", rf"Node {_N} has low tmp_disk(?: size)?{_LESS}", closes=True),
    _on_node("differs", "low-cpus", r"differs from hardware: (?:CPUs|Procs)=(?P<b>0{1,9}):(?P<a>0{1,9})", _MEDIUM),
    LogMessage(
        "changed", "gres-count-changed", rf"count changed for node {_N}(?: from (?P<a>0++) to (?P<b>0++))?", _MEDIUM
    ),
    LogMessage(
        "changed", "gres-count-changed", rf"Count changed on node {_N}(?: \((?P<a>0++) != (?P<b>0++)\))?", _MEDIUM
    ),
    LogMessage("GRES", "gres-cores", rf"invalid GRES (?:core specification|cpu count) \(\S*\) on node {_N}"),
    LogMessage("_slurm_rpc_node_registration", "invalid-registration", rf"registration node={_N}: Invalid arg", _LOW),
    # GPUs, on the node.
    _on_node("stat", "gres-device-missing", rf"can't stat gres\.conf file {_PATH}(?<!,)"),
    _on_node("stat", "gres-device-missing", r"can't stat gres\.conf file (?P<detail>[^\s,]++), assuming"),
    _on_node("Waiting", "gres-device-missing", rf"Waiting for gres\.conf file {_PATH}", _MEDIUM),
    _on_node("exists", BACK, r"gres\.conf file \S+ now exists"),
    _on_node("character", "gres-device-missing", r"error: (?P<detail>\S++) is not a valid character or block"),
    _on_node("NVML", "gres-device-missing", r"Failed to initialize NVML", _MEDIUM),
    _on_node("NVIDIA", "gres-device-missing", r"NVIDIA-SMI has failed because", _MEDIUM),
    _on_node("less", "gres-count-low", r"Ignoring file-less GPU", _MEDIUM),
    _on_node(
        "nvml rsmi oneapi",
        "gres-config",
        r"configured (?:to autodetect|with) (?:nvml|rsmi|oneapi) func",
        variant=Variant.NO_AUTODETECT,
    ),
    _on_node("GRES gres", "gres-config", r"Invalid (?:GRES|gres) (?:record|data) |gres\.conf (?:for|duplicate) "),
    _on_node("Ignoring", "gres-config", r"Ignoring (?:gres\.conf record|extra GRES)", _MEDIUM),
    # Clocks, keys, users and versions.
    _either_end("Expired", "clock-skew", rf"{_MUNGE}Expired credential", variant=Variant.SENDER_BEHIND),
    _either_end("Rewound", "clock-skew", rf"{_MUNGE}Rewound credential", variant=Variant.SENDER_AHEAD),
    LogMessage("expired", "clock-skew", rf"failed on node {_N}: Job credential expired", _MEDIUM),
    _either_end("clocks", "clock-skew", r"Check for out of sync clocks", _MEDIUM),
    _either_end("Expired Rewound expired", "clock-skew", r"(?:Expired|Rewound) credential|credential expired", _MEDIUM),
    _either_end("expired", "clock-skew", r"token expired at", _MEDIUM),
    LogMessage("ENCODED", ENCODED, r"ENCODED: .{0,20}? (?P<detail>0000)\b"),
    LogMessage("DECODED", DECODED, r"DECODED: .{0,20}? (?P<detail>0000)\b"),
    _either_end("Unauthorized", "uid-mismatch", r"Unauthorized credential(?: for client UID=(?P<a>0{1,10}))?", _MEDIUM),
    _either_end("credential", "auth-key", rf"{_MUNGE}Invalid credential(?! (?:format|version))"),
    _either_end("credential", "auth-key", r"authentication(?: error)?: Invalid credential", _MEDIUM, follows=True),
    _either_end(
        "jwt_decode", "auth-key", r"jwt_decode (?:\(with key[^)]*\) )?failure", _MEDIUM, variant=Variant.SLURM_KEY
    ),
    _either_end(
        "temporarily",
        "munge-down",
        rf"(?:{_NO_MUNGE}|Munge (?:en|de)code failed).{{0,200}}temporarily unavailable",
        variant=Variant.MUNGE_BUSY,
    ),
    _either_end("Munge munge", "munge-down", _NO_MUNGE),
    _either_end("Munge", "munge-down", r"Munge (?:en|de)code failed: (?:Socket comm|Failed to|Unable to)"),
    _either_end("munged", "munge-down", r"If munged is up, restart with", _MEDIUM),
    _on_node("MUNGE", "munge-down", r"Failed to start (?:munge\.service - )?MUNGE"),
    _either_end("Keyfile keyfile", "munge-down", r"Keyfile is insecure|Failed to (?:find|check|open) keyfile"),
    _on_node("SlurmUser", "uid-mismatch", r"Do you have SlurmUser configured as uid (?P<a>0{1,10})"),
    _either_end("SlurmUser", "uid-mismatch", r"Invalid user for SlurmUser|user ID does not match the SlurmUser"),
    _on_node(
        "violation",
        "uid-mismatch",
        r"Security violation[,:] (?:(?:ping|health check|batch launch|acct_gather_update|reconfig) RPC"
        r"|(?:kill|abort)_job\(0+\)|(?:rpc_timelimit|REQUEST_\w+) req) from uid (?P<a>0{1,10})",
    ),
    LogMessage(
        "violation",
        "uid-mismatch",
        r"Security violation, (?:NODE_REGISTER|EPILOG_COMPLETE|REQUEST_COMPLETE_PROLOG) RPC from uid=(?P<a>0{1,10})",
    ),
    _either_end("Protocol", "version-mismatch", r"Invalid Protocol Version (?P<a>0{1,5})"),
    _either_end("protocol_version", "version-mismatch", r"protocol_version (?P<a>0{1,5}) not supported"),
    _either_end("Incompatible", "version-mismatch", r"Incompatible versions of client and server"),
    _either_end(
        "Incompatible",
        "version-mismatch",
        r"Incompatible (?:Slurm )?plugin(?: \S+)? version",
        variant=Variant.OF_A_PLUGIN,
    ),
    _either_end("rpc", "version-mismatch", r"[Uu]nsupported RPC version|rpc version (?P<a>0{1,5}) .{0,20}support"),
    _on_node("mismatch", "version-mismatch", r"Credential data mismatch", _MEDIUM),
    LogMessage(
        "recover", "version-mismatch", r"Can(?: not|.t) recover .{1,40}incompatible", variant=Variant.OF_SAVED_STATE
    ),
    LogMessage("credential", REFUSED, rf"failed on node {_N}: Invalid job credential", _LOW, follows=True),
    _vague("authentication", REFUSED, r"(?:[Pp]rotocol|has) authentication error|authentication: \w"),
    _vague("credential", REFUSED, r"Invalid (?:authentication|job) credential|credential invalid"),
    _vague("Zero", DROPPED, r"Zero Bytes were transmitted"),
    _vague("slurm_receive_msg", DROPPED, r"slurm_receive_msg \[\S+\]: (?:Unspecified|Message rec|Header len)"),
    # Names.
    LogMessage("resolve", "name-resolution", r"Unable to resolve \"(?P<detail>(?P<host>[\w.-]++))\""),
    LogMessage("address", "name-resolution", rf"can't find address for host {_N}"),
    LogMessage("slurm_set_addr", "name-resolution", r"slurm_set_addr fail(?:ure|ed) on (?P<host>[\w.-]++)"),
    _on_node(
        "determine", "name-resolution", r"Unable to determine this slurmd's NodeName", variant=Variant.HOST_IS_NO_NODE
    ),
    LogMessage("getaddrinfo", "name-resolution", r"getaddrinfo\([^()]*\) f[aA]iled", _MEDIUM),
    _on_node("establish", "name-resolution", r"Unable to establish control(?:ler)? machine", _MEDIUM),
    _on_node("register", "controller-unreachable", r"Unable to register with slurm controller", _LOW),
    _on_node("contact", "controller-unreachable", r"Unable to contact slurm controller", _LOW),
    _on_node("slurm_load_partitions slurm_load_jobs slurm_load_node", "controller-unreachable", _NO_ANSWER, _LOW),
    LogMessage("submission allocate", "controller-unreachable", _NO_ANSWER, _LOW),
    LogMessage("DOWN", "controller-unreachable", rf"{_PINGED} is DOWN", _LOW, variant=Variant.OF_A_PING, varies=True),
    LogMessage("DOWN", "controller-unreachable", r"Slurmctld\(primary(?:/backup)?\) at \S+ (?:is|are) DOWN", _LOW),
    LogMessage("UP", CONTROLLER_UP, rf"{_PINGED} is UP"),
    # Jobs.
    LogMessage("STEPD", "unkillable-step", rf"STEPD TERMINATED ON {_N}(?!.{{0,40}}NOT RUNNING)", closes=True),
    LogMessage("Kill", "unkillable-step", rf"[Nn]ode(?:\(s\))?[= ]{_N}: Kill task failed", closes=True),
    _on_node("Kill", "unkillable-step", r"error: .{0,80}Kill task failed", _MEDIUM),
    LogMessage("prolog_slurmctld", "controller-prolog-failed", r"prolog_slurmctld .{0,60}exit status"),
    LogMessage("setup", "prolog-failed", rf"Prolog or job env setup failure on node {_N}", _MEDIUM, closes=True),
    LogMessage("Prolog", "prolog-failed", rf"Prolog(?:/Epilog)? fail(?:ure|ed) on nodes? {_N}", closes=True),
    LogMessage("prolog", "prolog-failed", rf"failed on node {_N}: Job prolog failed", closes=True),
    _on_node("prolog", "prolog-failed", r"prolog (?:failed(?: status=|: rc:)(?P<a>0{1,5})|.{0,40}timed out)"),
    LogMessage("prolog Prolog", "prolog-failed", r"Job prolog failed|Prolog launch failure", _MEDIUM),
    LogMessage("epilog", "epilog-failed", rf"epilog error (?:on |.{{0,60}}Node=){_N}", closes=True),
    LogMessage("Epilog", "epilog-failed", rf"Epilog failure on host {_N}", closes=True),
    _on_node("epilog", "epilog-failed", r"epilog failed(?: status=|: rc:)(?P<a>0{1,5})"),
    LogMessage("Duplicate", "duplicate-job", rf"Duplicate jobid on nodes? {_N}", closes=True),
    LogMessage("slurmd", "job-setup-failed", rf"slurmd error running .{{0,60}} on (?:node\(s\)|front_end)={_N}"),
    _on_node("SlurmdSpoolDir", "spool-full", r"SlurmdSpoolDir is full"),
    _on_node("space", "spool-full", r"spool\S{0,200} .{0,60}No space left on device", _MEDIUM),
    _on_node("switch_g_job_postfini", "switch-cleanup-failed", r"error: switch_g_job_postfini"),
    # Silence and power.
    LogMessage("rebooted", "unexpected-reboot", rf"Node {_N} unexpectedly rebooted", closes=True),
    LogMessage(
        "resumed", "resume-timeout", rf"node {_N} not resumed by Resume\w*+(?:\((?P<a>0{{1,9}})\))?", closes=True
    ),
    LogMessage("responding", "not-responding", rf"Nodes? {_N} not responding, setting DOWN", closes=True),
    LogMessage("responding", "not-responding", rf"(?:error: |^)Nodes? {_N} not responding", _MEDIUM),
    LogMessage("resumeprog", RESUME_FAILED, r"resumeprog .{0,20}exit status"),
    LogMessage("ResumeProgram", RESUME_FAILED, r"ResumeProgram.{0,80}(?:exit status|failed|timed out)"),
    LogMessage("power_save", "power-saving-off", r"(?:error|fatal): power_save (?:module disabled|program)"),
    LogMessage(_QUOTA_WORDS, "quota", QUOTA),
    LogMessage(_CAPACITY_WORDS, "no-capacity", CAPACITY),
    *launches.MESSAGES,
    *starts.MESSAGES,
    _either_end("fatal", "daemon-stopped", r"fatal: ", _LOW, varies=True),
    _on_node("error", UNKNOWN_ERROR, r"error: ", _LOW, varies=True),
    _on_node("Error", UNKNOWN_ERROR, r"munged(?:\[0+\])?: Error: | [+-]0000 Error: ", _LOW, varies=True),
)

_SEPARATORS = bytes(byte if chr(byte).isalpha() or byte == ord("_") else ord(" ") for byte in range(256))
_COMPILED = [re.compile(message.pattern, re.ASCII) for message in MESSAGES]
_BY_WORD: dict[bytes, list[int]] = {}
for _place, _message in enumerate(MESSAGES):
    for _word in _message.keywords.split():
        _BY_WORD.setdefault(_word.encode(), []).append(_place)
_WORDS = frozenset(_BY_WORD)
_DIGITS = bytes.maketrans(b"123456789\t", b"000000000 ")


def shape_of(text: str) -> bytes:
    """Return the text with every digit as 0. Each character is one byte, so places in the two agree."""
    return text.encode("ascii", "replace").translate(_DIGITS)


def recognise(shape: bytes) -> tuple[LogMessage, re.Match[str]] | None:
    if not (words := _WORDS.intersection(shape.translate(_SEPARATORS).split())):
        return None
    text = shape.decode()
    for place in sorted({place for word in words for place in _BY_WORD[word]}):
        if match := _COMPILED[place].search(text):
            return MESSAGES[place], match
    return None
