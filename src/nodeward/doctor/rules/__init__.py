"""The families of log messages about failed starts and failed launches, and the errors that are harmless."""
