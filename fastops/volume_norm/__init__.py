"""A norm over channels and space of a channels-last map, with the activation after it."""
