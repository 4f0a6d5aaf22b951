import os

import pytest

from unstyle.shards.pack import pack
from unstyle.shards.synthetic import draw_shapes

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each test process has one core. Thread pools that share cores mostly wait for each other.
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_configure():
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Four domains (flat, neon, speckled, striped) of four classes, with 10 images of each."""
    folder = tmp_path_factory.mktemp("images")
    draw_shapes(folder, each=10)
    return folder


@pytest.fixture(scope="session")
def shards(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    pack(images, folder)
    return folder
