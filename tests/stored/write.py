"""Store what a release writes, for later ones to open. Run it for each new version of a format:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/stored/write.py

It writes VERSION.tar.xz beside itself.
"""

import json
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

import unstyle
from unstyle.shards.synthetic import draw_shapes

FOLDER = Path("/tmp/stored")  # the files name it, so it is the same on every machine
COMMON = {"image_size": 16, "batch_size": 12, "steps": 4, "checkpoint_every": 2, "log_every": 1}
COMMON |= {"precision": "fp32", "device": "cpu", "validation.fraction": 0.5}
# No image is resized, since a release may round that differently.
COMMON |= {"augment.crop": 0, "test_crop": None}
CLASSIFIER = COMMON | {"weights": "narrow.safetensors"}
AVERAGED = {"select": "swad", "validate_every": 1, "swad.patience": 2, "method.shots": 1}
AVERAGED |= {"backbone": "resnet18"}
RUNS = {
    "run": ("sagnet", CLASSIFIER),
    "generator": ("cstargan", COMMON | {"batch_size": 4, "method.width": 2, "method.ema": 0.5}),
    "averaged": ("st", CLASSIFIER | AVERAGED),
}
SWEEP = {"data": "shards", "methods": "erm", "targets": "striped"}
SWEEP |= {"search": {"optimizer.lr": [0.001, 0.03]}, "settings": CLASSIFIER}


def write_narrow_resnet(path, channels=3):
    """The other channels are zero and get no gradient, so its runs compress to almost nothing."""
    torch.manual_seed(0)
    weights = torchvision.models.resnet18().state_dict()
    for name, tensor in weights.items():
        if name.endswith("weight"):
            tensor[channels:] = 0
        if tensor.dim() == 4:
            tensor[:, channels:] = 0
            tensor *= channels**0.5 / tensor.norm()  # so that an image still reaches the logits
    save_file(weights, path)


def write_sweep():
    """The runs take turns in this process, which spares starting Ray."""
    from unstyle.core.ranks import Ranks
    from unstyle.launch.sweeps.file import parse_sweep
    from unstyle.launch.sweeps.index import write_index
    from unstyle.launch.sweeps.planner import Planner
    from unstyle.launch.sweeps.runs import conduct
    from unstyle.launch.worker import work
    from unstyle.launch.workspace import Workspace
    from unstyle.shards.dataset import ShardSet

    out = FOLDER / "sweep"
    planner = Planner(parse_sweep(SWEEP), ShardSet(FOLDER / "shards"), out, None)
    while found := planner.next_job():
        conduct(found[1], Workspace(), lambda job: work(job, job.seat, Ranks(), lambda: False))
        planner.ended(found[0], None)
    write_index(out, planner.index)
    [entry] = unstyle.report(out, out="report").entries
    return {"file": SWEEP, "chosen": entry.chosen.point, "accuracy": entry.chosen.target[0]}


def write_everything():
    draw_shapes(Path("images"), each=2)
    for file in Path("images").rglob("*.png"):
        Image.open(file).reduce(3).save(file)
    write_narrow_resnet(CLASSIFIER["weights"])
    record = {"summary": unstyle.pack("images", "shards"), "requests": {}}
    for out, (method, settings) in RUNS.items():
        request = record["requests"][out] = {"method": method, "settings": settings}
        unstyle.train(**request, data="shards", target="striped", out=out)
        max(Path(out, "checkpoints").iterdir()).unlink()  # leaves the one from halfway
    predictions = unstyle.predict("run", "images/striped")
    record["predictions"] = {str(own.path): own.probabilities for own in predictions}
    unstyle.translate("generator", "images/striped/star", out="translations")
    record["sweep"] = write_sweep()
    Path("record.json").write_text(json.dumps(record, indent=1))


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive = Path(__file__).absolute().with_name(f"{unstyle.__version__}.tar.xz")
    FOLDER.mkdir()
    with chdir(FOLDER), tarfile.open(archive, "w:xz") as tar:
        write_everything()
        for name in ("images", "shards", *RUNS, "translations", "sweep", "record.json"):
            tar.add(name, filter=without_owner)
    shutil.rmtree(FOLDER)
