"""An attention layer's four projections as two matrices a head."""
