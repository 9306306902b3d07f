"""Saves the logs and console of a machine that failed."""
