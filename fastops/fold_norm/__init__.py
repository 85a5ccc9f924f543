"""A block's layer norm, folded into its weights without a pass over the volume."""
