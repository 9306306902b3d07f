"""Steps that find sick machines, and take them out of service or hold them."""
