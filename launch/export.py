"""`export`: a finished run's model, for use without unstyle."""

from pathlib import Path

from unstyle.core.errors import InputError
from unstyle.core.files import writing_in
from unstyle.core.places import Place, local_path, locate
from unstyle.core.tensor_files import read_model, write_tensors
from unstyle.launch.run_folder import model_file

_REMEDY = "choose another place"


def export(run: str | Path, file: str | Path) -> None:
    """Write a finished run's model, class names and preprocessing as `.safetensors` or `.onnx`."""
    path = local_path(file)
    writers = {".safetensors": _as_safetensors, ".onnx": _as_onnx}
    if path.suffix.lower() not in writers:
        raise InputError(f"cannot export to {path}; end the name in .safetensors or .onnx")
    writers[path.suffix.lower()](model_file(locate(run)), path)


def _as_safetensors(source: Place, path: Path) -> None:
    """Through NumPy, since importing torch would take most of the time."""
    weights, card = read_model(source, "classifier", "numpy")
    card.setdefault("head", "linear")  # which the first releases did not state
    with writing_in(path.parent, _REMEDY):
        write_tensors(path, weights, {"kind": "classifier", **card})


def _as_onnx(source: Place, path: Path) -> None:
    from unstyle.core.model import Model
    from unstyle.core.onnx_export import write_onnx

    model = Model.load(source)
    with writing_in(path.parent, _REMEDY):
        write_onnx(model, path)
