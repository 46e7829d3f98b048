"""The `graphs` section: added graphs, and those that the tracers make."""
