"""The Python side of the bridge."""
