"""The records that the core keeps and that the config gives it."""
