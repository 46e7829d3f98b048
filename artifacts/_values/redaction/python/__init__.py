"""Secrets in Python source, found by where its literals can go."""
