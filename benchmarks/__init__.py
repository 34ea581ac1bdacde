"""The asv suite, and the benchmarks of the harness itself."""
