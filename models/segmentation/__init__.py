"""Networks and losses for 3D segmentation."""
