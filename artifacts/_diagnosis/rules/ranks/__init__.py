"""Rules that look at the other ranks."""
