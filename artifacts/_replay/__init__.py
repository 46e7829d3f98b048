"""Scripts that repeat a failure, and the checks that they do."""
