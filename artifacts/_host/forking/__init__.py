"""Work in a forked child, whose changes die with it. Linux only."""
