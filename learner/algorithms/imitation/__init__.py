"""The algorithms that learn from demonstrations."""
