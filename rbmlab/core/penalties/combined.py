"""Several penalties at once."""

from torch import nn

from rbmlab.core.penalties.base import Penalty
from rbmlab.errors import require


class Combined(Penalty):
    """The sum of several penalties.

    Args:
        penalties: The penalties to add up, each with its own strength.
        strength: A factor on the sum.
    """

    def __init__(self, penalties: list[Penalty], strength: float = 1.0) -> None:
        super().__init__(strength)
        require(
            penalties and all(isinstance(penalty, Penalty) for penalty in penalties),
            "combined needs a list of one or more penalties.",
        )
        self.penalties = list(penalties)
        self.parts = nn.ModuleList(penalties)

    def setup(self, size: int) -> None:
        for penalty in self.penalties:
            penalty.setup(size)

    def terms(self) -> list[tuple[float, Penalty]]:
        return [
            (self.strength * strength, term)
            for penalty in self.penalties
            for strength, term in penalty.terms()
        ]
