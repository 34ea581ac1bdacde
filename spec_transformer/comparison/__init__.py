"""Whether two targets compute the same thing: share their weights, run both, and find where they part."""
