"""Steps that bring the state up to date with operators, the scheduler and the providers."""
