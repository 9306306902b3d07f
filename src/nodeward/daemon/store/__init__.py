"""The stored state and its history."""
