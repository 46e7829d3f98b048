"""The process outside the script, which exports for it when it has died."""
