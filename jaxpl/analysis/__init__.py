"""Computations on a fitted network, to which the methods of results delegate."""
