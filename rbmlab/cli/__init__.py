"""The `rbmlab` command."""
