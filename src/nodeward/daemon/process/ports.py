"""Says why a port could not be opened."""

import os


def bind_failure(error: OSError) -> str:
    """Return the cause in words. A failed look-up of the address has no error number of the system's."""
    return os.strerror(error.errno) if error.errno and error.errno > 0 else "this host has no such address"
