"""The playback's tapes. Their section has the name `rerun` in a bundle."""
