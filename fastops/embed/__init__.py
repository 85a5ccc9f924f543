"""Patch embedding on a mesh: resample, gather and project in one call."""
