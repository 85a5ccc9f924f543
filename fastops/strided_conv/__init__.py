"""Convolutions of kernel and stride 2: the networks' way down and their way back up."""
