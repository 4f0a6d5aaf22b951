from tests.support import journal
from unstyle.core.files import growing
from unstyle.monitoring.journal import Journal


def test_a_resume_drops_later_steps_and_a_torn_line(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_text('{"step": 1}\n\0\0\n{"step": 2}\n{"step": 3}\n{"ste')
    with growing(path) as file:
        Journal(file, step=2).recorded({"step": 3, "loss/a": 0.5})
    assert journal(tmp_path) == [{"step": 1}, {"step": 2}, {"step": 3, "loss/a": 0.5}]
