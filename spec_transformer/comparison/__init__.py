"""Whether two targets compute the same thing: share their weights, run both, and find where they part.

In the order of a comparison: `building` makes both at one size, `pieces` reads how each uses its weights, `matching`
pairs the weights, and `pair` copies them. `trials` then runs each of the `aspects` in each of the `ways`, and
`divergence` places what differs. Throughout, side 0 is A and side 1 is B.
"""
