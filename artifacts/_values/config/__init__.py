"""Reads configs, and gives them a canonical form and a hash."""
