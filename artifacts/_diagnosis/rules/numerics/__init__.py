"""Rules for NaN and Inf."""
