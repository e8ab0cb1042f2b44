"""Gradient steps: the trainer, its optimiser, CUDA graphs and publishing."""
