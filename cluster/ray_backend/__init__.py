"""All that imports Ray, except the cluster launcher."""
