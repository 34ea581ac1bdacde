"""Correct code in several habits. Faults and variants are planted in copies of these files."""
