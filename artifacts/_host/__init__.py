"""Git, packages, the interpreter and the user's files. Nothing here imports torch."""
