"""The Pearson correlation loss of a segmentation."""
