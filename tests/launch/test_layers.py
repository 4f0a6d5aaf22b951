import re
from dataclasses import asdict
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from unstyle import InputError
from unstyle.core.methods import BUILT_IN, find_method
from unstyle.core.methods.outline import outlined_settings
from unstyle.launch.layers import flatten, parse_assignments, resolve_settings


def resolve(*assignments, file=None, method="sagnet"):
    return resolve_settings(method, "sagnet-paper", file, parse_assignments(assignments), 3)


def test_the_protocol_is_the_papers():
    settings = resolve()
    assert (settings.steps, settings.batch_size, settings.dropout) == (2000, 96, 0.5)
    assert (settings.preprocessing.resize, settings.image_size) == (256, 224)
    sgd = settings.optimizer
    assert (sgd.name, sgd.lr, sgd.momentum, sgd.weight_decay) == ("sgd", 0.004, 0.9, 1e-4)
    assert [sgd.rate(0, 2), sgd.rate(1, 2), sgd.rate(2, 2)] == pytest.approx([0.004, 0.002, 0])
    assert (settings.method.stage, settings.method.lambda_adv) == (3, 0.1)


def test_later_layers_win(tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_text("steps: 5\nseed: 1\noptimizer:\n  lr: 1e-3\nmethod.stage: 2\naugment:\n")
    settings = resolve("seed=7", "optimizer.momentum=0", "test_crop=null", file=file)
    assert (settings.steps, settings.seed, settings.method.stage) == (5, 7, 2)
    assert (settings.optimizer.lr, settings.optimizer.momentum) == (0.001, 0)
    assert settings.preprocessing.resize is None


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("step=3", "unknown setting 'step'; did you mean 'steps'?"),
        ("method.lamda_adv=1", "did you mean 'method.lambda_adv'?"),
        ("lambda_adv=1", "did you mean 'method.lambda_adv'?"),
        ("lr=1", "did you mean 'optimizer.lr'?"),
        ("augment=null", "unknown setting 'augment'"),
        ("steps=many", "steps cannot be 'many'"),
        ("steps=0", "steps cannot be '0'"),
        ("zero_stage=3", "less than or equal to 2"),
        ("head=deep", "'linear', 'bottleneck' or 'cosine'"),
        ("method.lambda_adv=nan", "method.lambda_adv cannot be 'nan'"),
        ("method.lambda_adv=-1", "greater than or equal to 0"),
        ("optimizer.lr=0,1", "optimizer.lr cannot be '0,1'"),
        ("select=best", "set validate_every"),
        ("steps", "write KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_explained(assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve(assignment)


def aliases():
    """A few lines that spell out millions of settings."""
    lines = [
        f"l{n}: &l{n} {{{', '.join(f'k{k}: *l{n - 1}' for k in range(99))}}}" for n in (1, 2, 3)
    ]
    return "\n".join(["l0: &l0 1", *lines]).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"steps: 1\nsteps: 2\n", "line 2: found duplicate key"),
        (b"optimizer: {lr: 1}\noptimizer.lr: 2\n", "optimizer.lr is given twice"),
        (b"optimizer:\n\tlr: 1\n", "line 2"),
        (b"steps:\xc2\xa03\nseed: 1\n", "line 1: a no-break space"),
        (b"steps=3\n", "write a line `KEY: VALUE`"),
        (b"# caf\xe9\nsteps: 3\n", "UTF-8"),
        (b"steps: !!python/object/apply:os.getpid []\n", "line 1"),
        (b"steps: [1, 2]\n", "steps cannot be a list"),
        (b"#" * 100_000, "over 64 KiB"),
        (aliases(), "more than 1000 settings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_explained(content, message, tmp_path):
    (tmp_path / "settings.yaml").write_bytes(content)
    with pytest.raises(InputError, match=re.escape(message)):
        resolve(file=tmp_path / "settings.yaml")


def test_the_manual_lists_every_setting():
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "settings.md").read_text().partition("## Backbones")[0]
    manual += "".join(re.findall(r"^\| `method.*\n", (docs / "rivals.md").read_text(), re.M))
    settings = [
        resolve("method.generator=run", method="dir"),
        *(resolve_settings(name, "dir-paper", None, {}, 3) for name in BUILT_IN if name != "dir"),
    ]
    keys = {key for own in settings for key in flatten(asdict(own))}
    assert set(re.findall(r"^\| `([\w.]+)` \|", manual, re.M)) == keys


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_methods_outline_is_its_settings(name):
    outline, real = outlined_settings(name), find_method(name).Settings
    assert TypeAdapter(outline).json_schema() == TypeAdapter(real).json_schema()
