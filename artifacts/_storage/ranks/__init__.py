"""Groups the bundles of ranks into distributed runs."""
