"""Benchmarks of jaxrobust against its peers. Run ``python -m benchmarks --help``."""
