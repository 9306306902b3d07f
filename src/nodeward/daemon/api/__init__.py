"""The daemon's Unix socket, and the routes that the commands and hooks call on it."""
