"""The experiment lock, determinism settings and signature."""
