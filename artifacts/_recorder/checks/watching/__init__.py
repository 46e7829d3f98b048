"""Turns a live run into the events that checks hear, and keeps what they find."""
