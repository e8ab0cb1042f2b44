"""One run: resolving its settings, wiring it up, its loop and its checkpoints."""
