"""A cluster's life, on Ray's launcher and job API. `head_agent` and `job` run on its head."""
