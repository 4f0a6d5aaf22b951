"""Finding and reading pretrained weights."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from unstyle.core.errors import InputError, first_line
from unstyle.core.networks.backbones import plain_backbone

_HUB_PREFIX = "hf:"


def locate_weights(weights: str, backbone: str) -> Path | None:
    """The file that the `weights` setting names, downloaded if need be; None for `random`."""
    if weights == "random":
        return None
    if weights == "imagenet":
        return _download(f"timm/{backbone}.tv_in1k")
    if weights.startswith(_HUB_PREFIX):
        return _download(weights.removeprefix(_HUB_PREFIX))
    path = Path(weights).expanduser()
    if not path.is_file():
        raise InputError(f"weights={weights} is no file; give a file, imagenet, random or hf:NAME")
    return path.absolute()


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A cached file needs no network, and stays the same from one run to the next.
    try:
        cached = try_to_load_from_cache(repository, "model.safetensors")
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub, its HTTP client and the disk each raise their own
        raise InputError(
            f"cannot download {repository} from huggingface.co ({first_line(error)}); "
            "pass weights=FILE, or weights=random to train from scratch"
        ) from error


def read_weights(path: Path, backbone: str) -> dict[str, Tensor]:
    """Every tensor of `backbone` but its head, from safetensors or a torch state dict."""
    try:
        if path.suffix == ".safetensors":
            found = load_file(path)
        else:
            found = dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # unpickling damaged bytes can raise any type
        raise InputError(
            f"{path} is not a plain file of tensors; give safetensors or a saved state dict"
        ) from error

    with torch.device("meta"):
        expected = plain_backbone(backbone, classes=1).state_dict()
    weights = {}
    for name, template in expected.items():
        if name.startswith("fc.") or name.endswith("num_batches_tracked"):
            continue
        if getattr(found.get(name), "shape", None) != template.shape:
            raise InputError(
                f"{path} has no {name} of shape {list(template.shape)}; "
                f"give weights of a {backbone}, or set backbone to match them"
            )
        weights[name] = found[name]
    # A ResNet-34 holds every tensor of a ResNet-18, and would load as a broken one.
    if extra := [name for name in found if name.startswith("layer") and name not in expected]:
        raise InputError(
            f"{path} holds {extra[0]}, which a {backbone} lacks; set backbone to match the weights"
        )
    return weights
