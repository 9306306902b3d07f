"""Steps that decide which nodes need a machine."""
