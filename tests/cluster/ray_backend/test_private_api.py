"""What troupe uses of Ray beyond its promises. After an upgrade of Ray, these fail first."""

import pytest
from jsonschema import ValidationError

from cluster.paths import DEPLOY
from cluster.ray_backend.start import private_ray
from troupe import yaml_reader


def test_each_private_name_still_does_what_troupe_needs(monkeypatch):
    with private_ray(0, resources={"licence": 2}) as host:
        import ray

        from cluster.ray_backend import private_api

        context = ray.get_runtime_context()
        assert ray.util.get_node_ip_address() == host == "127.0.0.1"
        assert private_api.ray_constants.ENABLE_RAY_CLUSTER is False

        private_api.kv_put("pulse", "1")
        private_api.kv_put("pulse", "2")
        assert private_api.kv_get("pulse") == b"2"
        private_api.kv_delete("pulse")
        assert private_api.kv_get("pulse") is None

        assert private_api.available_resources_per_node()[context.get_node_id()]["licence"] == 2
        monkeypatch.setenv("RAY_ADDRESS", context.gcs_address)
        assert private_api.find_address("auto") == context.gcs_address

    config = yaml_reader.read_file(DEPLOY / "ray/machines.yaml") | {"cluster_synced_files": []}
    private_api.validate_cluster_file(config)
    with pytest.raises(ValidationError, match="max_worker"):
        private_api.validate_cluster_file(config | {"max_worker": 1})
    # Ray's base class stands in for a cloud's, which would want credentials.
    provider = {"type": "external", "module": "ray.autoscaler.node_provider.NodeProvider"}
    made = private_api.node_provider({"provider": provider, "cluster_name": "ours"})
    assert (made.provider_config, made.cluster_name) == (provider, "ours")
