"""Rules that need an exception."""
