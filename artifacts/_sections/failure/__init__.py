"""The `failure` section and traceback.txt."""
