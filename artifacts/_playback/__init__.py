"""Runs a recorded pass again in the sandbox, and makes a tape of it."""
