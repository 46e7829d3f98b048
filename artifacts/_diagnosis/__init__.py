"""Captured facts in, findings out."""
