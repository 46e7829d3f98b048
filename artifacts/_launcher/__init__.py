"""`artifacts run`: starts the script as `python` would, under a supervisor."""
