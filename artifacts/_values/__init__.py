"""Strict JSON, configs, redaction and wording."""
