"""Runs the daemon as a process: its start and stop, its log, its clocks and its threads."""
