"""Optional hooks for the places where people train."""
