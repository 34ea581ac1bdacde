"""Functions that are copied into scripts, so they import nothing but torch. Each returns what is wrong, or None."""
