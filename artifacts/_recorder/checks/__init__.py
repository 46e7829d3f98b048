"""The checks of `--check`, one file each. `_records/checks.py` lists them."""
