"""The checks as a pytest suite: on correct code, on planted faults and on real libraries."""
