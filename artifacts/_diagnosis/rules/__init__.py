"""One file for each kind of cause."""
