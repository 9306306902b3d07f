"""Reads Slurm's files and the output of its commands."""
