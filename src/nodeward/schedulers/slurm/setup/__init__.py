"""Writes the files that Slurm needs from us, and checks a site's set-up."""
