"""Findings that need the bundles of several ranks."""
