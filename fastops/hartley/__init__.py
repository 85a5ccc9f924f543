"""The truncated 3D Hartley transform and the layers that mix its channels."""
