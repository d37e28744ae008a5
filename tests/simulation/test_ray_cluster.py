"""What Ray would contact as it starts. Nothing here starts it, and each probe is replaced, so no request is sent."""

import os
from pathlib import Path

import pytest
import ray
from ray._common.usage import usage_lib
from ray._private import services
from ray._private.accelerators import tpu
from ray._private.resource_and_label_spec import ResourceAndLabelSpec

from fl_client.simulation import ray_cluster


@pytest.fixture
def probes(monkeypatch, tmp_path):
    """The names of the probes that were called, on a machine that has a TPU."""
    called = []

    def replace(module, name, answer):
        monkeypatch.setattr(module, name, lambda *_, **__: called.append(name) or answer)

    replace(usage_lib, "get_cloud_from_metadata_requests", "unknown")
    replace(usage_lib.UsageReportClient, "report_usage_data", None)
    replace(tpu, "_get_tpu_metadata", None)
    replace(services, "node_ip_address_from_perspective", "127.0.0.1")
    monkeypatch.setattr(tpu.TPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 4)
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(ray, "init", start_up)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED", raising=False)
    return called


def start_up(*_, num_cpus=1, resources=None, **__):
    """The steps of Ray's own start that can reach out."""
    ResourceAndLabelSpec(num_cpus=num_cpus, resources=resources).resolve(True, services.get_node_ip_address())
    usage_lib.get_cluster_config_to_report(str(Path("~/ray_bootstrap_config.yaml").expanduser()))
    if usage_lib.usage_stats_enabled():
        usage_lib.UsageReportClient.report_usage_data()


def test_left_to_itself_ray_would_probe(probes):
    start_up()
    assert len(set(probes)) == 4


def test_our_cluster_probes_nothing(probes):
    with ray_cluster.connected(ray, None, cpus=1):
        pass
    assert probes == []


def test_the_users_home_and_environment_stay_as_they_were(probes, tmp_path):
    before = dict(os.environ)
    with ray_cluster.connected(ray, None, cpus=1):
        assert dict(os.environ) == before
    assert list(tmp_path.iterdir()) == []
