"""`DebugArtifacts` and `install`: what to collect, and when to export."""
