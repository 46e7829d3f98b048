"""`artifacts rerun`: the command, how it ended before, and the verdict."""
