"""Looks for faults in slurm.conf and gres.conf."""
