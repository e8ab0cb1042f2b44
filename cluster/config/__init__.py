"""An experiment's schema, and its validation."""
