"""Tests of edges, and of differences between groups."""
