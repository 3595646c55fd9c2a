from tests.sample_results import bootstrap, chain, comparison, edge_tests, layered, network, stability  # noqa: F401
