"""SELU attention, and the layer that applies it to groups of frequencies."""
