"""Writing a model as ONNX."""

import json
import logging
import warnings
from pathlib import Path

import torch

from unstyle.core.files import atomic
from unstyle.core.model import Model


def write_onnx(model: Model, path: Path) -> None:
    """One file, from normalized `images` in a batch of any size to `logits`."""
    size = model.preprocessing.image_size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model.network(),
            (torch.zeros(2, 3, size, size),),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, which name this machine's folders
    program.model.metadata_props["unstyle"] = json.dumps(model.card())
    with atomic(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
