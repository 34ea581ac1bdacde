"""The parent's side of `bench`: it drives meters in worker processes, and imports no torch."""
