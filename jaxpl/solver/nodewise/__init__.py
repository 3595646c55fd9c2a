"""Working sets of one node each, for the couplings `and` and `or`."""
