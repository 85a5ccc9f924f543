"""All heads of attention on a grouped spectrum, with their projections."""
