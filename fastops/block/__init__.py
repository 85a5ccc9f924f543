"""The residual block around a Hartley layer, fused into one read and one write."""
