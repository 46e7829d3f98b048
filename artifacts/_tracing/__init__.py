"""The per-step recorder and the op-by-op re-run."""
