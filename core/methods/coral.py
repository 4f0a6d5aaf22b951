"""CORAL: Sun and Saenko, "Deep CORAL", ECCV Workshops 2016, between all pairs of sources."""

from dataclasses import dataclass

from torch import Tensor

from unstyle.core.method import Batch, Term
from unstyle.core.methods.by_domain import averaging, mean_squared_distance
from unstyle.core.methods.sagnet import OptionalSagNet, OptionalSagNetSettings
from unstyle.core.networks.classifier import Output
from unstyle.core.options import bounded


@dataclass(frozen=True)
class AlignmentSettings(OptionalSagNetSettings):
    lambda_align: float = bounded(1.0, ge=0)


class CORAL(OptionalSagNet):
    Settings = AlignmentSettings
    replayable = True

    def objective(self, source: Batch, output: Output) -> dict[str, Term]:
        features = self.task.whole(output.features).double()
        gap = mean_squared_distance(self.products(features, averaging(self.task, source)))
        alignment = Term(self.settings.lambda_align * gap)
        return super().objective(source, output) | {"alignment": alignment}

    def products(self, features: Tensor, shares: Tensor) -> Tensor:
        """Of the domains' means and covariances, each over its number of entries.

        The covariances' come from the images' own products, with no width × width matrix.
        """
        width, members = features.shape[1], (shares > 0).double()
        means = shares @ features
        centred = features - members.T @ means
        unbiased = members / (members.sum(1, keepdim=True) - 1).clamp(min=1)
        of_covariances = unbiased @ (centred @ centred.T).square() @ unbiased.T
        return means @ means.T / width + of_covariances / width**2
