"""Explains what the schedulers say of jobs, and what Grid Engine and PBS say in their logs and errors."""
