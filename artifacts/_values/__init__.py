"""Canonical form, bounded summaries and redaction."""
