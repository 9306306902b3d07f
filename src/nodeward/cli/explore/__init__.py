"""Commands that try nodeward out, away from any real cluster: `demo`, `lab` and `replay`."""
