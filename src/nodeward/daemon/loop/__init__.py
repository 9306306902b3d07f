"""The loop, which reads the scheduler and the providers, makes each pass and carries out its decision."""
