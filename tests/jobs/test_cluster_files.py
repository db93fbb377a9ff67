"""The files in cluster/, against the schemas of the programs that read them."""

import importlib.util
import json
import os
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement

from distmvs.runtime.session import WORKER_ENVIRONMENT

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
MANIFESTS = ("raycluster", "rayjob")


def read(file):
    return yaml.load(Path(file).read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def cluster_spec(name):
    spec = read(CLUSTER / f"kuberay/{name}.yaml")["spec"]
    return spec.get("rayClusterSpec", spec)


def closed(schema):
    """Kubernetes drops unknown keys by itself, so its schemas do not forbid them."""
    if isinstance(schema, list):
        return [closed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(part) for key, part in schema.items()}
    return (
        {"additionalProperties": False} | inner if schema.get("type") == "object" and "properties" in schema else inner
    )


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_vm_files_fit_rays_schema(cloud):
    ray = Path(importlib.util.find_spec("ray").origin).parent
    schema, config = json.loads((ray / "autoscaler/ray-schema.json").read_text()), read(CLUSTER / f"vms/{cloud}.yaml")
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"max_wokers": 1}, schema)
    kinds = config["available_node_types"]
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "spot" in json.dumps(kinds["gpu"]).lower() and kinds["gpu"]["min_workers"] == 0
    assert all({"IamInstanceProfile", "serviceAccounts"} & set(kind["node_config"]) for kind in kinds.values())


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests_fit_kuberays_schema(name):
    if not (folder := os.environ.get("DISTMVS_KUBERAY_CRDS")):
        pytest.skip("Set DISTMVS_KUBERAY_CRDS to ray-operator/config/crd/bases of a KubeRay checkout")
    definition, manifest = read(Path(folder, f"ray.io_{name}s.yaml"))["spec"], read(CLUSTER / f"kuberay/{name}.yaml")
    (version,) = (v for v in definition["versions"] if f"{definition['group']}/{v['name']}" == manifest["apiVersion"])
    validator = jsonschema.Draft7Validator(closed(version["schema"]["openAPIV3Schema"]))
    assert manifest["kind"] == definition["names"]["kind"]
    validator.validate(manifest)
    group = manifest["spec"].get("rayClusterSpec", manifest["spec"])["workerGroupSpecs"][0]
    group["template"]["spec"]["containers"][0]["imagePullPolcy"] = "Always"
    with pytest.raises(jsonschema.ValidationError, match="imagePullPolcy"):
        validator.validate(manifest)


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests_have_a_token_and_no_open_port(name):
    spec = cluster_spec(name)
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert spec["workerGroupSpecs"] == cluster_spec("raycluster")["workerGroupSpecs"]
    assert f"ray=={spec['rayVersion']}" in (CLUSTER / "Dockerfile").read_text()


def test_the_image_follows_the_package():
    image, project = (
        (CLUSTER / "Dockerfile").read_text(),
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"],
    )
    (ray,) = (found for found in map(Requirement, project["dependencies"]) if found.name == "ray")
    assert re.search(r"ray==([\d.]+)", image)[1] in ray.specifier
    assert set(re.search(r"EXTRAS=(\S+)", image)[1].split(",")) <= set(project["optional-dependencies"])
    assert all(f"{name}={value}" in image for name, value in WORKER_ENVIRONMENT.items())


def test_no_file_holds_a_key():
    for file in filter(Path.is_file, CLUSTER.rglob("*")):
        assert not re.search(r"ACCESS_KEY|AUTH_TOKEN|PRIVATE KEY|0\.0\.0\.0", file.read_text()), file
