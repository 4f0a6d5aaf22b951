import json
from pathlib import Path

import jsonschema
import pytest
import ray

from unstyle.launch.sweeps.file import parse_sweep
from unstyle.launch.sweeps.planner import Planner
from unstyle.launch.yaml_files import read_yaml
from unstyle.shards.dataset import ShardSet
from unstyle.shards.pack import pack

ROOT = Path(__file__).parents[2]


def test_the_cluster_file_meets_rays_schema_and_opens_nothing():
    cluster = read_yaml(ROOT / "cluster.yaml")
    schema = Path(ray.__file__).parent / "autoscaler/ray-schema.json"
    jsonschema.validate(cluster, json.loads(schema.read_text()))
    assert cluster["auth_mode"] == "token"
    # Left out, each of these would be filled in with a nightly Ray or an open dashboard.
    assert "--dashboard-host=127.0.0.1" in cluster["head_start_ray_commands"][-1]
    assert '".[s3]"' in cluster["setup_commands"][-1]
    assert "security_group" not in cluster["provider"]


@pytest.fixture(scope="module")
def named_like_domainnet(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    for name, own in zip(["clipart", "painting", "real", "sketch"], images.iterdir(), strict=True):
        (folder / name).symlink_to(own)
    pack(folder, folder / ".shards")
    return ShardSet(folder / ".shards")


@pytest.mark.parametrize("file", sorted(ROOT.glob("sweeps/*")), ids=lambda path: path.stem)
def test_each_shipped_sweep_can_be_planned(file, named_like_domainnet, tmp_path):
    sweep = parse_sweep(read_yaml(file) | {"seeds": [0]})
    assert Planner(sweep, named_like_domainnet, tmp_path, None).next_job()
