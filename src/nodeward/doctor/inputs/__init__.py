"""Reads logs, listings, config files, mails and the live cluster into the evidence."""
