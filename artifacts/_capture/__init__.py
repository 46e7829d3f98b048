"""Sections: each turns live objects into plain data."""
