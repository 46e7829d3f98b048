"""The `environment` section: the machine, the interpreter and torch."""
