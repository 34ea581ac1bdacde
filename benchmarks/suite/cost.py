"""Time, peak memory, growth and conformance of the standard comparison and of the configured targets."""

from spec_transformer.runner.bench_suite import Configured, Standard, suite

globals().update(suite(Standard, Configured))
