"""The job that machine time is charged to."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Payer:
    """A job, with the names by which costs are grouped. The default stands for no job."""

    job: str = ""
    """Its id as its user writes it."""
    user: str = ""
    account: str = ""
    partition: str = ""
    qos: str = ""
