"""The messages of a slurmd, slurmctld or slurmdbd that cannot start, and systemd's about them, by family."""

from functools import partial

from nodeward.doctor.evidence import Sure, Variant
from nodeward.doctor.rules.message import ERROR, HANDSHAKE, NODES, About, LogMessage

_OF_ANY = ("config-missing", "folder-unusable", "key-file", "plugin-missing", "plugin-failed", "port-in-use")
OF_SLURMD = (*_OF_ANY, "cgroup-failed", "config-fetch-failed", "unit-not-started", "wrong-user")
OF_SLURMCTLD = (*_OF_ANY, "wrong-host", "wrong-user", "state-damaged", "cluster-name-mismatch")
_OF_ACCOUNTING = ("dbd-conf", "database-failed", "accounting-unreachable", "accounting-incomplete")
CAUSES = tuple(dict.fromkeys((*OF_SLURMD, *OF_SLURMCTLD, *_OF_ACCOUNTING, "conf-error")))
_STOPPERS = (
    *(*CAUSES, *HANDSHAKE, "name-resolution", "gres-device-missing", "gres-config", "spool-full"),
    *("power-saving-off", "spank-failed", "mpi-failed"),
)

_LEVELS = "error fatal"
_PATH = r"(?P<detail>/[^\s:'\"`)]*+)"
_PLUGIN = r"(?P<detail>[\w/.-]++)"
_UNIT = r"(?P<unit>slurmd|slurmctld|slurmdbd|slurm)\.service"
_FAILED = (
    r"(?:: (?:Failed with result|[Mm]ain process exited, code=\w+, status=(?!0/SUC)|[Cc]ontrol process exited"
    r"|[Ss]tart(?:-pre)? operation timed out|Start request repeated|Failed to execute"
    r"|(?:Loaded: .{0,200})?Active: (?:failed|activating \(auto-restart|inactive|active \(exited))"
    r"| (?:failed|entered failed state))"
)
_MEDIUM, _LOW = Sure.MEDIUM, Sure.LOW
_row = partial(LogMessage, about=About.WRITER, varies=True)
_folder = partial(_row, _LEVELS, "folder-unusable")
_conf = partial(_row, _LEVELS, "conf-error")
_cgroup = partial(_row, _LEVELS, "cgroup-failed")
_database = partial(LogMessage, _LEVELS, "database-failed", varies=True)
_last_words = partial(_row, cause="daemon-stopped", sure=_LOW, explained_by=_STOPPERS)
_of_systemd = partial(_last_words, variant=Variant.OF_SYSTEMD)

BEFORE_OTHERS = (
    _row("service", "unit-not-started", rf"{_UNIT}.{{0,300}}?Condition\w+=!?{_PATH}"),
    _row(
        "service",
        "unit-not-started",
        rf"{_UNIT}(?:: Failed (?:to locate executable|at step [A-Z]+)|: Loaded: (?:masked|not-found|bad-setting)"
        r"| (?:could )?not (?:be )?found| is masked|: .{0,400}status=000/(?:EXEC|USER|GROUP|CHDIR))",
        variant=Variant.BAD_UNIT,
    ),
    _row("skipped", "unit-not-started", r"Condition check resulted in Slurm .{0,40} being skipped"),
    _row("skipped", "unit-not-started", rf"Slurm .{{0,40}} was skipped .{{0,60}}Condition\w+=!?{_PATH}"),
    _row("service", "munge-down", rf"\b(?P<unit>munge)\.service{_FAILED}"),
    _row(
        "munged Error", "munge-down", r"Error: +(?:\w+ ){1,3}(?:is insecure|must be)|Error: +Failed to (?:check|open)"
    ),
    _row("resolve_ctls_from_dns_srv", "config-fetch-failed", r"res_nsearch error", variant=Variant.NO_SERVER),
)
"""These rows are tried first, because their lines also hold the words of other causes."""

MESSAGES = (
    # Getting the config.
    _row("SRV", "config-fetch-failed", r"DNS SRV lookup failed", variant=Variant.NO_SERVER),
    _row("source", "config-fetch-failed", r"Could not establish a configuration source", variant=Variant.NO_SERVER),
    _row("_establish_config_source", "config-fetch-failed", r"failed to fetch config", _MEDIUM),
    _row("fetch", "config-fetch-failed", r"failed to fetch remote configs"),
    _row("configs", "config-fetch-failed", rf"{ERROR}failed to load configs", _MEDIUM, explained_by=HANDSHAKE),
    _row("s_p_parse_file", "config-missing", rf"{ERROR}(?:unable to (?:status|read)|cannot stat)(?: file)? \"?{_PATH}"),
    _row("s_p_parse_file", "config-missing", rf"{ERROR}file \"?{_PATH}\"? is empty"),
    # slurmdbd and its database.
    LogMessage("slurmdbd", "dbd-conf", rf"slurmdbd\.conf file {_PATH} should be", variant=Variant.TOO_OPEN),
    LogMessage("slurmdbd", "dbd-conf", r"slurmdbd\.conf (?:not )?owned by|No slurmdbd\.conf file", varies=True),
    LogMessage(
        "StorageType DbdHost entry archive pass_script",
        "dbd-conf",
        rf"{ERROR}(?:\bStorageType|DbdHost|No user entry for uid|archive (?:directory|script) |pass_script)",
        varies=True,
    ),
    _database(r"mysql_real_connect failed: 0+ (?:Access denied|Host .{0,100} not allowed)", variant=Variant.DENIED),
    _database(r"mysql_real_connect failed: 0+ (?:Can.t connect|Unknown \w* ?server)", variant=Variant.NO_CONNECTION),
    _database(r"The database must be up when starting", _MEDIUM),
    _database(rf"{ERROR}(?:mysql_\w+ failed|(?i:mysql) gave|Database schema is too old|DBD can not convert)"),
    _database(rf"{ERROR}(?:MySQL \w+\(\) function|appears defective|unable to resolve deadlock|Problem getting cache)"),
    LogMessage(
        _LEVELS,
        "accounting-incomplete",
        rf"{ERROR}(?:add this cluster to accounting|(?:hasn.t|not) been added to accounting|has an invalid \w*(?i:qos)"
        r"|slurmdbd is required to run with|Unless running with a database|[Cc]luster \S+ (?:not|isn.t) registered)",
        varies=True,
    ),
    LogMessage(_LEVELS, "accounting-unreachable", r"failed to open persistent connection to \S+: ", varies=True),
    LogMessage(
        f"{_LEVELS} database",
        "accounting-unreachable",
        r"Sending (?:PersistInit|DbdInit) msg|Problem talking to the database|must be up at slurmctld start"
        r"|running with a database but for some reason|[Uu]nable to connect to database|PERSIST_RC"
        r"|(?:to unpack|to send) persistent connection|Something happened with the receiving/processing"
        rf"|{ERROR}(?:DBD_\w+ failure|agent queue (?:filling|is full)|Association database appears down)",
        _MEDIUM,
        explained_by=("name-resolution", "accounting-incomplete"),
        varies=True,
    ),
    # Keys.
    _row("insecure", "key-file", rf"key file is insecure: '{_PATH}", variant=Variant.TOO_OPEN),
    _row(_LEVELS, "key-file", rf"{ERROR}(?:Could not load keys? file|No jwt_key set|key lacks sufficient|jwks file)"),
    _row(_LEVELS, "key-file", rf"{ERROR}(?:cannot stat|open|[Ff]ailed)\b.{{0,200}}(?:slurm|jwt\w*)\.(?:key|jwks)"),
    # Plugins. One that is missing or lacks a library fails before any of its own code runs.
    _row("find", "plugin-missing", rf"Couldn.t find the specified plugin name for {_PLUGIN}"),
    _row("find", "plugin-missing", rf"cannot find \w+ plugin for {_PLUGIN}", _MEDIUM),
    _row(
        "PluginDir directory", "plugin-missing", rf"{ERROR}(?:Bad value .{{0,200}} for PluginDir|open plugin directory)"
    ),
    _row(
        _LEVELS, "plugin-failed", rf"{ERROR}(?:dlopen\(|Dlopen of plugin|missing symbols)", variant=Variant.NO_LIBRARY
    ),
    _row("libraries", "plugin-failed", r"slurm\w+: error while loading shared libraries", variant=Variant.NO_LIBRARY),
    # cgroups.
    _cgroup(rf"{ERROR}(?:connect to dbus|dbus system daemon|system_bus_socket)", variant=Variant.NO_DBUS),
    _cgroup(
        rf"{ERROR}(?:cgroup (?:namespace|filesystem|mountpoint) .{{0,100}}not mounted|unable to mount \w+ cgroup"
        r"|mounted on /sys/fs/cgroup|not a valid cgroup0 mountpoint|Hybrid mode is not|unsupported cgroup version)",
        variant=Variant.NOT_MOUNTED,
    ),
    _row(
        "load",
        "plugin-failed",
        rf"Couldn.t load specified plugin name for (?!\w*/?cgroup){_PLUGIN}",
        _MEDIUM,
        explained_by=_STOPPERS,
    ),
    _row(
        "context",
        "plugin-failed",
        rf"[Cc]annot create (?:\w+ )?context for (?!\w*/?cgroup){_PLUGIN}",
        _LOW,
        explained_by=_STOPPERS,
    ),
    _cgroup(
        r"Couldn.t load specified plugin name for \S*cgroup|cannot create \w+ context for|Unable to initialize cgroup",
        _LOW,
        explained_by=("plugin-missing", "plugin-failed", "conf-error"),
    ),
    # The config's content.
    _row(
        "lookup invalid",
        "unknown-error",
        r"error: .{0,60}?(?:lookup failure for|invalid node name \S+ in partition)",
        _LOW,
        variant=Variant.BEFORE_ITS_CAUSE,
        explained_by=("conf-error",),
    ),
    LogMessage("Duplicated", "conf-error", rf"Duplicated Node(?:Host)?Name {NODES}", variant=Variant.DEFINED_TWICE),
    _conf(
        rf"{ERROR}(?:Ignoring obsolete|is defunct|specified more than once|(?:CPUs|Procs)=0+ (?:doesn.t|does not) match"
        r"|match no Sockets)",
        _MEDIUM,
        variant=Variant.TOLERATED,
    ),
    _conf(
        rf"{ERROR}(?:Pars(?:e|ing) error|unrecognized key|(?:option|parameter) (?:has been|was) removed"
        r"|has been removed|no longer supported|is not a valid number"
        r"|mutually exclusive|ClusterName needs|No (?:NodeName|PartitionName|SlurmctldHost)|Invalid node names? in"
        r"|At least as many|count must equal that of|Bad value |(?:Debug|Prolog)Flags invalid|reserved word"
        r"|Unable to create \w+ list|[Dd]uplicate (?:entry|Nodes) for|Invalid (?:Port|Licenses|DebugLevel|state) "
        r"|Invalid (?:SelectTypeParam|combination)|PrologFlags=\w+ is required|type tres need|being constrained by"
        r"|Incompatible memory enforcement|only permitted in SlurmDBD|cannot be combined with)"
    ),
    _row(
        "fatal",
        "conf-error",
        r"fatal: .{0,200}?(?:is invalid, must be|cannot exceed|cannot be zero|Empty NodeName|Front[Ee]nd|IPv0 support"
        r"|Invalid configured licenses|not supported (?:with|on)|is not supported\. Please|Duplicate Allowed"
        r"|port count is zero|Cannot use BcastAddr|not allowed in --conf|PowerSave required"
        r"|relative QOS|establish controller port)",
    ),
    _cgroup(
        rf"{ERROR}(?:(?<![\w.])x?cgroup(?!\.conf)|_cgroup_|slurmstepd scope|scope (?:for|directory)|subtree.control"
        r"|Controller \w+ is not enabled|\b[Ee]?BPF\b|\bbpf\b)",
        _MEDIUM,
    ),
    # Saved state, folders and files.
    LogMessage("MISMATCH", "cluster-name-mismatch", r"CLUSTER (?:NAME|ID) MISMATCH"),
    LogMessage("override", "cluster-name-mismatch", rf"Remove {_PATH}(?<=/clustername) to override"),
    LogMessage(_LEVELS, "state-damaged", rf"{ERROR}Incomplete .{{1,40}} (?:checkpoint|state|save) file", varies=True),
    _folder(
        rf"(?:permissions on state save loc|stat state save loc|State save loc): {_PATH}", variant=Variant.OF_STATE
    ),
    LogMessage("fatal", "state-damaged", r"fatal: (?:Invalid \w+ data checkpoint|No \w+ state file )", varies=True),
    _folder(rf"fatal: mkdir\({_PATH}\)", variant=Variant.OF_STATE),
    _folder(
        rf"{ERROR}(?:Can.t save state|(?:[Cc]reate|writing) file).{{0,30}}?"
        r"(?P<detail>/[^\s:]*)/(?:clustername|\w+_state)",
        variant=Variant.OF_STATE,
    ),
    _folder(
        r"Unable to initialize slurmd (?:spooldir|conf-cache)|SlurmdSpoolDir (?:is not|\w+ error)",
        variant=Variant.OF_SPOOL,
    ),
    _folder(rf"error: (?:mkdir|chmod)\({_PATH}(?:, 0+)?\)", _MEDIUM),
    _folder(rf"[Uu]nable to (?:open|access|write to) (?:log ?|pid)file(?: at)? [`']?{_PATH}", variant=Variant.OF_A_LOG),
    _folder(rf"error: open {_PATH}: (?:Permission denied|No such file|Read-only)", _MEDIUM, variant=Variant.OF_A_LOG),
    # Ports, hosts and users.
    _row(
        "use",
        "port-in-use",
        rf"{ERROR}(?:port \((?P<a>0{{1,5}})\).{{0,10}}|:(?P<b>0{{4,5}})\].{{0,60}})?Address already in use",
    ),
    _row(_LEVELS, "port-in-use", r"Existing slurmctld process likely|shutdown your previous slurmctld"),
    LogMessage(
        _LEVELS,
        "wrong-host",
        r"[Tt]his host \(\S+\) (?:is )?not (?:a )?valid controller|not configured to run SlurmDBD",
    ),
    _row(
        _LEVELS,
        "wrong-user",
        r"running slurmd as something|Can not set uid to SlurmUser|Failed to set GID|gid of SlurmUser"
        r"|Failed to (?:drop|set) supplementary groups|look up SlurmUser|Invalid user for SlurmdUser",
    ),
    _row("slurmstepd", "plugin-missing", r"Unable to find slurmstepd file at|slurmstepd not a file at"),
    # Lines that say that the daemon is ending, and not why.
    _last_words("initialization", pattern=r"(?P<unit>slurmd) initialization failed"),
    _last_words(
        _LEVELS,
        pattern=r"fatal: .{0,60}?(?:(?:[Ff]ailed|Unable) to init|Unable to process (?:configuration|slurm\.conf)"
        r"|slurm_cred_\w+\(|Could not open/read/parse|read_slurm_conf|_build_bitmaps|slurm_init_msg_engine"
        r"|Unable to (?:bind listen port|listen))",
    ),
    _last_words(
        "error",
        pattern=r"error: (?:[Ff]ailed|Unable) to initialize [\w ]{1,40} plugin|error: Unable to bind listen port",
        cause="unknown-error",
    ),
    _row(
        "PID",
        "daemon-stopped",
        r"PID file \S{0,200}?(?P<unit>slurmd|slurmctld|slurmdbd)\.pid .{0,20}\(yet\?\)",
        _LOW,
        variant=Variant.PID_FILE,
        explained_by=_STOPPERS,
    ),
    _of_systemd("service", pattern=rf"{_UNIT}{_FAILED}"),
    _of_systemd("Slurm", pattern=r"Failed to start (?:\S+ - )?Slurm node"),
    _of_systemd("Slurm", pattern=r"Failed to start (?:\S+ - )?Slurm (?:controller|DBD)", about=About.NOBODY),
    _row("Segmentation Aborted", "daemon-stopped", r"^(?:Segmentation fault|Aborted \(core dumped)", _LOW),
    _of_systemd(
        "exited",
        pattern=r"\b(?P<unit>slurmd|slurmctld|slurmdbd)(?:[-_]0+)? "
        r"(?:exited with code (?P<a>0{1,3})|\(exit status 0+; not exp)",
    ),
    _of_systemd("FATAL", pattern=r"\b(?P<unit>slurmd|slurmctld|slurmdbd) (?:entered|is in the) FATAL state"),
    _of_systemd("segfault", pattern=r"\b(?P<unit>slurmd|slurmctld|slurmdbd|slurmstepd)\[0+\]: segfault at"),
    _of_systemd("Killed", pattern=r"Killed process 0+ \((?P<unit>slurmd|slurmctld|slurmdbd)\)"),
)
