"""Rules that choose the penalty for one problem."""
