"""Well-known wrong formulas. A check that fails looks among them for the one that explains what it saw."""
