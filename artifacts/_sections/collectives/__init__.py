"""The last collectives of a rank."""
