"""Commands that bring a cluster under nodeward: `init`, `check`, `render` and `test`."""
