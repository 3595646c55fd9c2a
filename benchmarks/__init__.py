"""Speed and accuracy beside the peers. Run a module as `python -m benchmarks.NAME`; see docs/benchmarks.md."""
