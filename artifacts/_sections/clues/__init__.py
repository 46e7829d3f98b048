"""The `clues` section: one probe for each family of causes."""
