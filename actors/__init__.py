"""Acting: envs, spaces, networks, policies, unrolls and evaluation."""
