"""Algorithms on a result's edge and node tables: centrality, modules, layout and queries."""
