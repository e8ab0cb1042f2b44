"""The layers that policies are built from."""
