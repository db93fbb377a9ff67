"""The workers of one training."""

from distmvs.models.network import Batch, Network


class Team:
    """A team of one. In a larger one, each member takes its share of every batch, and the first writes the files."""

    rank = 0
    size = 1

    @property
    def share(self) -> slice:
        return slice(self.rank, None, self.size)

    def share_gradients(self, batch: Batch, network: Network) -> None:
        """From each member's gradients on its own samples, give all those of the whole batch."""

    def mean(self, figures: dict[str, float]) -> dict[str, float]:
        return figures
