"""The code that runs at every step."""
