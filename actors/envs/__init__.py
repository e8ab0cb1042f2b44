"""Finding, checking and building environments, and stepping many at once."""
