"""Spherical meshes: icospheres, their patches, and resampling from one sphere to another."""
