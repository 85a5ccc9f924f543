"""The 3x3x3 convolution that keeps a map's size."""
