"""One module or folder for each data/NAME.json: live objects in, a record out."""
