"""The `source` section: the user's files, and source that was added."""
