"""Steps that launch and end machines."""
