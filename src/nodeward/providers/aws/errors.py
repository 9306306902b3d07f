"""AWS's codes and sentences as error classes. The HTTP status misleads: a lack of capacity is a 500."""

from nodeward.core.model.reasons import one_line
from nodeward.plugin import ErrorClass, Failure, ProviderError

CREDENTIALS = frozenset(
    {
        "AuthFailure",
        "ExpiredToken",
        "ExpiredTokenException",
        "InvalidClientTokenId",
        "RequestExpired",
        "SignatureDoesNotMatch",
        "UnrecognizedClientException",
    }
)
_LONGEST = 250
_CODES = {
    ErrorClass.CONFIG: tuple(CREDENTIALS),
    ErrorClass.THROTTLED: (
        "EC2ThrottledException",
        "KmsThrottled",
        "OverLimit",
        "RequestLimitExceeded",
        "RequestResourceCountExceeded",
        "RequestThrottled",
        "Throttling",
    ),
    ErrorClass.CAPACITY: ("Insufficient", "ReservationCapacityExceeded", "SpotMaxPriceTooLow", "UnfulfillableCapacity"),
    ErrorClass.QUOTA: ("LimitExceeded", "MaxSpotInstanceCountExceeded", "MaxFleetCountExceeded"),
    ErrorClass.TRANSIENT: (
        "IdempotentInstanceTerminated",
        "IncorrectInstanceState",
        "InvalidInstanceID.NotFound",
        "ResourceContention",
        "ScalingActivityInProgress",
    ),
    # The token has been used, so its machines may exist.
    ErrorClass.UNKNOWN: ("IdempotentParameterMismatch", "IdempotentCallInProgress", "RequestTimeout"),
}
"""The beginnings of the error codes of each class."""
_FIXES = {
    "UnauthorizedOperation": "the IAM policy must allow {action}",
    "AccessDenied": "the IAM policy must allow {action}",
    "InvalidLaunchTemplate": "correct the launch template's name or version, or `region` ({region})",
    "InvalidInstanceType": "correct the offering's `type`, or `region` ({region})",
    "InvalidAMIID": "put an image of {region} in the launch template",
    "InvalidSubnetID": "name a subnet of {region}",
    "AWS.SimpleQueueService.NonExistentQueue": "correct `queue_url`, or `region` ({region})",
    "QueueDoesNotExist": "correct `queue_url`, or `region` ({region})",
    "OptInRequired": "enable {region}, or subscribe to the image, in this account",
}
_ACTIVITIES = {
    ErrorClass.CAPACITY: (
        "do not have sufficient",
        "insufficient",
        "no spot capacity",
        "spot request price",
        "not supported in your requested availability zone",
        "not enough free addresses",
        "unfulfillablecapacity",
    ),
    ErrorClass.QUOTA: (
        "are already running",
        "vcpu limit",
        "limitexceeded",
        "max spot instance count",
        "your quota",
        "instance limit",
    ),
    ErrorClass.THROTTLED: ("request limit exceeded", "rate exceeded"),
    ErrorClass.CONFIG: ("does not exist", "invalid", "not valid", "client.", "not authorized", "not supported"),
}
_STATE_REASONS = {
    "Server.InsufficientInstanceCapacity": ErrorClass.CAPACITY,
    "Server.SpotInstanceTermination": ErrorClass.CAPACITY,
    "Server.SpotInstanceShutdown": ErrorClass.CAPACITY,
    "Server.InternalError": ErrorClass.TRANSIENT,
    "Client.VolumeLimitExceeded": ErrorClass.QUOTA,
    "Client.InternalError": ErrorClass.CONFIG,
    "Client.InvalidKMSKey.InvalidState": ErrorClass.CONFIG,
    "Client.InvalidSnapshot.NotFound": ErrorClass.CONFIG,
}


class Refused(ProviderError):
    """AWS answered with an error."""

    def __init__(self, code: str, message: str, status: int, action: str, region: str) -> None:
        self.code, self.message = code, message
        fix = next((fix for start, fix in _FIXES.items() if code.startswith(start)), "")
        if code in CREDENTIALS:
            fix = "renew the AWS credentials, and check the clock and that {region} is enabled"
        # AWS's words come first, for `sinfo -R`. They can end in pages of encoded detail, which would push out the fix.
        text = (
            f"{code}: {message[:_LONGEST]}; {fix.format(action=action, region=region)}" if fix else f"{code}: {message}"
        )
        super().__init__(_class_of(code, status), one_line(text))


def _class_of(code: str, status: int) -> ErrorClass:
    for kind, starts in _CODES.items():
        if code.startswith(starts):
            return kind
    if code.endswith("LimitExceeded"):
        return ErrorClass.QUOTA
    if code == "Unsupported":
        # The type is not sold in this zone, and the next offering may be in another.
        return ErrorClass.CAPACITY
    if status == 429:
        return ErrorClass.THROTTLED
    return ErrorClass.CONFIG if 400 <= status < 500 and not code.isdigit() else ErrorClass.UNKNOWN


def of_activity(message: str) -> Failure:
    """Classify a failed scaling activity, which has no code, by its sentence."""
    kinds = (kind for kind, phrases in _ACTIVITIES.items() if any(phrase in message.lower() for phrase in phrases))
    return Failure(next(kinds, ErrorClass.TRANSIENT), one_line(message) or "a scaling activity failed")


def of_ending(code: str, message: str) -> Failure | None:
    """Return the failure that ended an instance, or None if a person or the machine itself shut it down."""
    return Failure(_STATE_REASONS[code], one_line(message or code)) if code in _STATE_REASONS else None
