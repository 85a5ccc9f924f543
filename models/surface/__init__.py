"""The Surface Vision Transformer, its pre-training and its pre-trained weights."""
