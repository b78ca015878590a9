"""Throw-away servers on loopback, for the tests, the benchmarks and the example deployments."""
