"""The keys of an `openstack` provider, and of its offerings' `options`."""

from pydantic import StrictBool

from nodeward.config.values import Duration, FullPath, NonEmpty, Positive, Table, Wait


class OpenStackTable(Table):
    cloud: NonEmpty
    """The entry of clouds.yaml to use."""
    clouds_file: FullPath | None = None
    """That file. Unset, it is looked for in openstacksdk's usual places."""
    region: NonEmpty | None = None
    """Unset, it is the entry's own."""
    image: NonEmpty
    """A name or an id."""
    network: NonEmpty
    """A name or an id."""
    security_groups: tuple[NonEmpty, ...] = ()
    """Names or ids. With none, Nova uses the project's default group."""
    key_name: NonEmpty | None = None
    """A key pair for logging in."""
    user_data_file: FullPath | None = None
    """The site's own user data."""
    config_drive: StrictBool = False
    """Whether user data goes on a config drive, for a network with no metadata service."""
    boot_volume_gb: Positive | None = None
    """Boot from a new volume of this size, which is deleted with the server."""
    gpu_aliases: tuple[NonEmpty, ...] | None = None
    """The PCI aliases that are GPUs. Unset, all are."""
    timeout: Wait = 30.0
    """The longest wait for one answer."""
    listing_lag: Duration = 120.0
    """The longest that Nova may work on a create after we have stopped waiting. Too short a time could make a twin."""
    poll: Wait = 30.0
    """Time between listings when nothing is expected."""


class OpenStackOptions(Table):
    image: NonEmpty | None = None
    network: NonEmpty | None = None
