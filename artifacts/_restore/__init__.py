"""`artifacts restore`: the working folder of a run, rebuilt from its bundle."""
