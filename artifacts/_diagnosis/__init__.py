"""A bundle in, findings out."""
