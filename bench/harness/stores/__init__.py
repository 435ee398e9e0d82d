"""The runner behind bench/store."""
