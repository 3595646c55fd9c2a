"""The penalty protocol, the L1 and group norms, and the weights of pairs."""
