"""The live objects of one export."""
