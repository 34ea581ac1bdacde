"""Dependence, agreement, formula and intervention, with the cases and tolerances that they run on."""
