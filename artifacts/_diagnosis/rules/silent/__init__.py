"""Rules for mistakes that raise nothing."""
