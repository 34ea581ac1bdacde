"""Conformance checks and benchmarks for Transformer code."""
