"""Tree search. It takes an evaluation function, and never a network."""
