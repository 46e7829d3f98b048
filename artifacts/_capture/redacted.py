"""Marks a section's text that is not to be redacted a second time."""


class Redacted(str):
    """Text made from redacted data. Read as text, its layout could pass for one more secret."""
