"""JAN: Long et al., "Deep Transfer Learning with Joint Adaptation Networks", ICML 2017."""

import torch
from torch import Tensor

from unstyle.core.method import Batch, Term
from unstyle.core.methods.adaptation import Adaptation
from unstyle.core.methods.by_domain import squared_distances
from unstyle.core.networks.classifier import Output

_VARIANCES = (1 / 8, 1 / 4, 1 / 2, 1, 2)  # times the features' mean squared distance
_DEVIATION_OF_CHANCES = 0.92


class JAN(Adaptation):
    """MMD between the sources and the target, under a kernel on features times one on chances."""

    replayable = True

    def objective(self, source: Batch, output: Output) -> dict[str, Term]:
        assert source.labels is not None
        labelled = len(source.labels)

        def distances(values: Tensor) -> Tensor:
            halves = values[:labelled], values[labelled:]
            return squared_distances(torch.cat([*map(self.task.whole, halves)]).double())

        apart = distances(output.features)
        apart = apart / apart.detach().mean().clamp(min=1e-12)
        kernel = torch.stack([(-apart / (2 * own)).exp() for own in _VARIANCES]).sum(0)
        of_chances = distances(output.logits.float().softmax(1))
        kernel = kernel * (-of_chances / (2 * _DEVIATION_OF_CHANCES**2)).exp()

        n = len(kernel) // 2
        within = kernel[:n, :n].sum() + kernel[n:, n:].sum() - kernel.trace()
        gap = within / (n * (n - 1)) - 2 * kernel[:n, n:].mean()
        transfer = Term(self.settings.lambda_transfer * gap)
        return super().objective(source, output) | {"transfer": transfer}
