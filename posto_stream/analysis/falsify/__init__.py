"""A directed search for a trajectory that breaks a constraint or a property, and how likely that is."""
