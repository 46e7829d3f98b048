"""Differences between bundles."""
