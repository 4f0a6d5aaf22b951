"""TensorBoard's event files, from the same records as the journal."""

from tensorboardX import SummaryWriter

from unstyle.core.events import Observer, Record
from unstyle.core.places import Place


class TensorBoard(Observer):
    """Continues after `step`; TensorBoard hides what an earlier process wrote beyond that."""

    def __init__(self, folder: Place, step: int) -> None:
        self._writer = SummaryWriter(str(folder), purge_step=step + 1, flush_secs=10)

    def recorded(self, record: Record) -> None:
        for key, value in record.items():
            if key != "step":
                self._writer.add_scalar(key, value, int(record["step"]))

    def close(self) -> None:
        self._writer.close()
