"""The wire between commands, hooks and services."""
