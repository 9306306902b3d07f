"""Commands that run the daemon and give it orders."""
