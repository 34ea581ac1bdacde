"""Functions that are copied into scripts, so they import nothing but torch.

Each takes the built `model`, and `run`, which calls it on the failing case. It returns what is wrong, or None.
"""
