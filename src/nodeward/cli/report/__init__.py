"""Commands that report on a cluster and change nothing."""
