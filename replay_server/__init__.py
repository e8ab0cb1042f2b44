"""Prioritised replay: an index in the server, chunks in Redis or memory, served over gRPC."""
