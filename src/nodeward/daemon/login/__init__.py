"""The port on which users of other hosts ask `why`, and prove who they are with munge."""
