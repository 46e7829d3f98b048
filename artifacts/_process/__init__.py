"""What a run keeps for a later export, and its line to the supervisor."""
