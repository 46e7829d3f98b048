"""The packages that a run imported, and how to install them on another machine."""
