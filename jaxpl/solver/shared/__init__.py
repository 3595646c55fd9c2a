"""One working set of edges for a whole network, for the couplings that share a pair's parameter."""
