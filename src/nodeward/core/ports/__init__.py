"""What the core is told by the daemon and its adapters, and what it asks of them."""
