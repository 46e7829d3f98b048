"""The `parameters` section: a status and statistics for every tensor."""
