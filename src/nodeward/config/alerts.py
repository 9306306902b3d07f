"""The `[alerts]` table."""

from pydantic import field_validator

from nodeward.config.values import FullPath, Program, Table, Wait


class AlertsTable(Table):
    webhook_file: FullPath | None = None
    """A file that holds the URL of a Slack-compatible webhook. The URL is a credential, so it is not written here."""
    command: Program | None = None
    """Run for each message, which it gets as JSON on its standard input."""
    timeout: Wait = 10.0
    """The longest that one try may take."""
    retry: Wait = 5.0
    """Time before the second try. It doubles for each further one, up to five minutes."""
    give_up_after: Wait = 6 * 3600.0
    """How long a message may wait, since it arose or the daemon last started. Then a failed try drops it."""

    @field_validator("webhook_file", mode="before")
    @classmethod
    def _not_the_url(cls, value: object) -> object:
        """The usual refusal quotes the value, and a refused reload is shown to every user."""
        if isinstance(value, str) and "://" in value:
            raise ValueError("must be a file's full path; put the URL in that file, since it is a credential")
        return value
