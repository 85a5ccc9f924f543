"""Softmax self-attention on packed queries, keys and values."""
