"""Runs checks on targets: in this process, or from a parent without torch in worker processes."""
