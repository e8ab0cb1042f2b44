"""Turn-based games: the protocol, the built-in ones and the OpenSpiel adapter. No torch."""
