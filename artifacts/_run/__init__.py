"""The collector, the export, and the script launcher with its supervisor."""
