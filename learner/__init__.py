"""Learning: the algorithms, their mathematics, optimisers and checkpoints."""
