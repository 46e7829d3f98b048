"""Live values in brief: bounded, without tensor elements and without secrets."""
