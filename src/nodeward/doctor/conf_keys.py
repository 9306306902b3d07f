"""Lists the keys of slurm.conf: the kind of value that each takes, and the releases of Slurm that know it."""

from dataclasses import dataclass
from enum import Enum, auto

Release = tuple[int, ...]
OLDEST: Release = (17, 11)
NEWEST: Release = (26, 5)
"""Nothing is known of a later release, so no key is unknown to it."""


class Takes(Enum):
    TEXT = auto()
    """Any value, in at least one release."""
    SHORT = auto()
    """A whole number of 16 bits."""
    NUMBER = auto()
    YES_OR_NO = auto()


@dataclass(frozen=True)
class Key:
    name: str
    takes: Takes
    added: Release
    removed: Release | None


# Each table goes by the kind of line, where "" is a global setting.
_KEYS = {
    ("", Takes.TEXT): (
        "AccountingStorageBackupHost AccountingStorageEnforce AccountingStorageExternalHost AccountingStorageHost "
        "AccountingStorageLoc AccountingStorageParameters AccountingStoragePass AccountingStorageTRES "
        "AccountingStorageType AccountingStorageUser AccountingStoreFlags AcctGatherEnergyType "
        "AcctGatherFilesystemType AcctGatherInfinibandType AcctGatherInterconnectType AcctGatherProfileType "
        "AuthAltParameters AuthAltTypes AuthInfo AuthType BackupAddr BackupController BcastExclude "
        "BcastParameters BurstBufferParameters BurstBufferType CertgenParameters CertgenType CertmgrParameters "
        "CertmgrType CheckpointType ChosLoc CliFilterParameters CliFilterPlugins ClusterName "
        "CommunicationParameters ControlAddr ControlMachine CoreSpecPlugin CpuFreqDef CpuFreqGovernors CredType "
        "CryptoType DataParserParameters DebugFlags DefaultStorageHost DefaultStorageLoc DefaultStoragePass "
        "DefaultStorageType DefaultStorageUser DependencyParameters DownNodes EnforcePartLimits Epilog "
        "EpilogSlurmctld ExtSensorsFreq ExtSensorsType FederationParameters FrontendName GetEnvTimeout GpuFreqDef "
        "GresTypes HashPlugin HealthCheckNodeState HealthCheckProgram HttpParserType InteractiveStepOptions "
        "JobAcctGatherFrequency JobAcctGatherParams JobAcctGatherType JobCheckpointDir JobCompHost JobCompLoc "
        "JobCompParams JobCompPass JobCompPassScript JobCompType JobCompUser JobContainerType "
        "JobCredentialPrivateKey JobCredentialPublicCertificate JobSubmitPlugins LaunchParameters LaunchType "
        "Layouts LicenseParameters Licenses LogTimeFormat MailDomain MailProg MCSParameters MCSPlugin "
        "MemLimitEnforce MetricsAuthUsers MetricsParameters MetricsType MpiDefault MpiParams MsgAggregationParams "
        "NamespaceType NodeFeaturesPlugins NodeName NodeSet PartitionName PluginDir PlugStackConfig PowerAction "
        "PowerParameters PowerPlugin PreemptExemptTime PreemptMode PreemptParameters PreemptType PrEpParameters "
        "PrEpPlugins PriorityCalcPeriod PriorityDecayHalfLife PriorityFlags PriorityMaxAge PriorityParameters "
        "PrioritySiteFactorParameters PrioritySiteFactorPlugin PriorityType PriorityUsageResetPeriod "
        "PriorityWeightTRES PrivateData ProctrackType Prolog PrologFlags PrologSlurmctld PropagateResourceLimits "
        "PropagateResourceLimitsExcept RebootProgram ReconfigFlags RequeueExit RequeueExitHold ResumeFailProgram "
        "ResumeProgram ResvEpilog ResvProlog RoutePlugin SallocDefaultCommand SbcastParameters SchedulerAuth "
        "SchedulerParameters SchedulerType ScronParameters SelectType SelectTypeParameters SlurmctldAddr "
        "SlurmctldDebug SlurmctldHost SlurmctldHttpAuthParameters SlurmctldLogFile SlurmctldParameters "
        "SlurmctldPidFile SlurmctldPlugstack SlurmctldPort SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg "
        "SlurmctldSyslogDebug SlurmdDebug SlurmdHttpAuthParameters SlurmdLogFile SlurmdParameters SlurmdPidFile "
        "SlurmdSpoolDir SlurmdSyslogDebug SlurmdUser SlurmSchedLogFile SlurmUser SrunEpilog SrunPortRange "
        "SrunProlog StateSaveLocation SuspendExcNodes SuspendExcParts SuspendExcStates SuspendProgram SuspendTime "
        "SwitchParameters SwitchType TaskEpilog TaskPlugin TaskPluginParam TaskProlog TLSParameters TLSType TmpFS "
        "TopologyParam TopologyPlugin UnkillableStepProgram UrlParserType X11Parameters"
    ),
    ("", Takes.SHORT): (
        "AcctGatherNodeFreq BatchStartTimeout CacheGroups CompleteWait EioTimeout EpilogTimeout "
        "FairShareDampeningFactor FastSchedule GroupUpdateForce GroupUpdateTime HealthCheckInterval "
        "HealthCheckTimeout InactiveLimit JobFileAppend JobRequeue KillOnBadExit KillWait MaxTasksPerNode "
        "MessageTimeout OverTimeLimit PrologEpilogTimeout PrologTimeout PropagatePrioProcess ResumeRate "
        "ResumeTimeout ResvOverRun ReturnToService SchedulerPort SchedulerRootFilter SchedulerTimeSlice "
        "SlurmctldTimeout SlurmdTimeout SlurmSchedLogLevel SuspendRate SuspendTimeout TCPTimeout TreeWidth "
        "UnkillableStepTimeout VSizeFactor WaitTime"
    ),
    ("", Takes.NUMBER): (
        "AccountingStoragePort DefaultStoragePort DefMemPerCPU DefMemPerNode EpilogMsgTime FirstJobId JobCompPort "
        "KeepAliveTime MaxArraySize MaxBatchRequeue MaxDBDMsgs MaxJobCount MaxJobId MaxMemPerCPU MaxMemPerNode "
        "MaxNodeCount MaxStepCount MinJobAge PriorityWeightAge PriorityWeightAssoc PriorityWeightFairshare "
        "PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS SlurmdPort"
    ),
    ("", Takes.YES_OR_NO): (
        "AccountingStoreJobComment AllowSpecResourcesUsage DisableRootJobs PriorityFavorSmall TrackWCKey UsePAM"
    ),
    ("nodename", Takes.TEXT): (
        "BcastAddr CpuBind CPUSpecList Feature Features Gres GresConf NodeAddr NodeHostname Parameters Port "
        "Reason State SuspendTime Topology TRESWeights"
    ),
    ("nodename", Takes.SHORT): (
        "Boards CoreSpecCount CoresPerSocket CPUs Procs RestrictedCoresPerGPU Sockets SocketsPerBoard ThreadsPerCore"
    ),
    ("nodename", Takes.NUMBER): ("MemSpecLimit RealMemory TmpDisk Weight"),
    ("partitionname", Takes.TEXT): (
        "AllocNodes AllowAccounts AllowGroups AllowQos Alternate CpuBind DefaultTime DenyAccounts DenyQos "
        "Exclusive MaxTime Nodes OverSubscribe OverTimeLimit PreemptMode QOS SelectTypeParameters Shared State "
        "SuspendTime Topology TRESBillingWeights"
    ),
    ("partitionname", Takes.SHORT): ("Priority PriorityJobFactor PriorityTier ResumeTimeout SuspendTimeout"),
    ("partitionname", Takes.NUMBER): (
        "DefMemPerCPU DefMemPerNode GraceTime MaxCPUsPerNode MaxCPUsPerSocket MaxMemPerCPU MaxMemPerNode MaxNodes "
        "MinNodes"
    ),
    ("partitionname", Takes.YES_OR_NO): (
        "Default DisableRootJobs ExclusiveTopo ExclusiveUser Hidden LLN PowerDownOnIdle ReqResv RootOnly"
    ),
}
_ADDED = {
    ("", (18, 8)): (
        "CommunicationParameters ResumeFailProgram SlurmctldAddr SlurmctldHost SlurmctldParameters "
        "SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg SlurmdParameters X11Parameters"
    ),
    ("", (19, 5)): (
        "AuthAltTypes CliFilterPlugins CredType GpuFreqDef PreemptExemptTime PrioritySiteFactorParameters "
        "PrioritySiteFactorPlugin PriorityWeightAssoc"
    ),
    ("", (20, 2)): (
        "AccountingStorageExternalHost DependencyParameters JobCompParams MaxDBDMsgs NodeSet PrEpParameters PrEpPlugins"
    ),
    ("", (20, 11)): ("AccountingStorageParameters AuthAltParameters InteractiveStepOptions ScronParameters"),
    ("", (21, 8)): ("AccountingStoreFlags BcastExclude BcastParameters SwitchParameters"),
    ("", (22, 5)): ("MaxNodeCount"),
    ("", (23, 2)): ("MaxBatchRequeue PreemptParameters SuspendExcStates"),
    ("", (24, 5)): ("HashPlugin TLSParameters TLSType"),
    ("", (24, 11)): ("CertmgrParameters CertmgrType DataParserParameters"),
    ("", (25, 5)): ("CertgenParameters CertgenType EpilogTimeout PrologTimeout"),
    ("", (25, 11)): ("CliFilterParameters HttpParserType JobCompPassScript MetricsType NamespaceType UrlParserType"),
    ("", (26, 5)): (
        "HealthCheckTimeout LicenseParameters MetricsAuthUsers MetricsParameters PowerAction "
        "SlurmctldHttpAuthParameters SlurmdHttpAuthParameters"
    ),
    ("nodename", (18, 8)): ("CpuBind"),
    ("nodename", (20, 2)): ("BcastAddr"),
    ("nodename", (24, 5)): ("RestrictedCoresPerGPU"),
    ("nodename", (25, 5)): ("Topology"),
    ("nodename", (25, 11)): ("GresConf Parameters"),
    ("nodename", (26, 5)): ("SuspendTime"),
    ("partitionname", (18, 8)): ("CpuBind"),
    ("partitionname", (21, 8)): ("ResumeTimeout SuspendTime SuspendTimeout"),
    ("partitionname", (23, 2)): ("MaxCPUsPerSocket PowerDownOnIdle"),
    ("partitionname", (24, 5)): ("ExclusiveTopo"),
    ("partitionname", (25, 5)): ("Topology"),
    ("partitionname", (26, 5)): ("Exclusive"),
}
_REMOVED = {
    ("", (20, 11)): ("ChosLoc Layouts MsgAggregationParams"),
    ("", (21, 8)): (
        "CacheGroups CheckpointType DefaultStorageHost DefaultStorageLoc DefaultStoragePass DefaultStoragePort "
        "DefaultStorageType DefaultStorageUser JobCheckpointDir MemLimitEnforce SchedulerPort SchedulerRootFilter"
    ),
    ("", (23, 2)): ("SlurmctldPlugstack"),
    ("", (24, 5)): ("SchedulerAuth"),
    ("", (25, 5)): ("FrontendName"),
    ("", (25, 11)): ("AccountingStorageLoc"),
}


def _by_key(table: dict[tuple[str, tuple[int, int]], str]) -> dict[tuple[str, str], Release]:
    return {(kind, name): release for (kind, release), names in table.items() for name in names.split()}


_FIRST, _GONE = _by_key(_ADDED), _by_key(_REMOVED)
KEYS = {
    (kind, name.lower()): Key(name, takes, _FIRST.get((kind, name), OLDEST), _GONE.get((kind, name)))
    for (kind, takes), names in _KEYS.items()
    for name in names.split()
}
"""Every key, by the kind of its line and its name in lower case."""
