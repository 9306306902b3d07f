"""Finds the causes of a cluster's faults in its logs, listings and config, and says how to fix them."""
