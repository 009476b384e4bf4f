"""The deep belief network."""

from torch import Generator, Tensor, nn

from rbmlab.core.labels import LABEL, code_scores, hidden_activity
from rbmlab.core.machines.base import Machine, side_by_side
from rbmlab.core.mcmc.chain_init import suitability
from rbmlab.core.mcmc.gibbs import Walk, walk
from rbmlab.core.mcmc.sampling import equilibrate, with_held
from rbmlab.core.random import picks
from rbmlab.core.rbm import Phase, Visible
from rbmlab.core.supervised.network import unroll
from rbmlab.errors import RbmlabError

BELOW = "below"
"""The name of the block through which a layer sees the one below."""
CANDIDATES = 2000


class DBN(Machine):
    """A deep belief network: RBMs, each on the mean activity of the one below.

    It is a `Machine` with every method defined.
    """

    @property
    def about_likelihood(self) -> str | None:
        bound = "The log-likelihood of a DBN is its variational lower bound."
        return bound if self.layers[1:] else None

    def input_of(self, layer: int, visible: Visible) -> Visible:
        for rbm in self.layers[:layer]:
            visible = {BELOW: rbm.output(visible)}
        return visible

    def features(self, visible: Visible, labels: Tensor | None = None) -> Tensor:
        top, seen = self.layers[-1], self.input_of(-1, visible)
        return top.output(seen) if self.label is None else hidden_activity(top, seen, labels)

    def outputs(self, visible: Visible) -> Tensor:
        """Those of the fine-tuned network or, without one, the label block's class scores."""
        if self.network is not None:
            outputs: Tensor = self.network(side_by_side(visible))
            return outputs
        if self.label is None:
            raise RbmlabError("This model cannot classify: it has no fine-tuning or label block.")
        return code_scores(self.top, self.input_of(-1, visible), self.label.codes)

    def unrolled(self, outputs: int) -> nn.Sequential:
        return unroll(self.layers, outputs)

    def sample(
        self,
        rows: int,
        steps: int,
        generator: Generator,
        *,
        code: Tensor | None = None,
        given: Visible | None = None,
        draws: Tensor | None = None,
        mean: bool = False,
        walk: Walk = walk,
    ) -> tuple[Visible, Phase]:
        """Chains in the top RBM, then one pass down.

        The top of several layers cannot hold what is given, so more rows are passed down, and
        picked by the probability that they give it.
        """
        top, given, held = self.top, given or {}, {} if code is None else {LABEL: code[None]}
        picking = given and top is not self.first
        chains = equilibrate(
            top,
            max(CANDIDATES, 4 * rows) if picking else rows,
            steps,
            generator,
            held if picking else held | given,
            draws if top.has_draws else None,
            walk,
        )
        hidden = top.hidden.sample(chains.field, generator)
        for rbm in reversed(self.stack[1:]):
            again = rbm.mean_visible(hidden) if mean else rbm.sample_visible(hidden, generator)
            hidden = again[BELOW]
        if picking:
            places = picks(suitability(self.first, hidden, given)[0], rows, generator)
            hidden, chains = hidden[places], top.phase({k: v[places] for k, v in chains[0].items()})
        first = self.first
        visible = (
            first.mean_visible(hidden, draws)
            if mean
            else first.sample_visible(hidden, generator, draws)
        )
        return with_held(visible, given), chains

    def decode(self, features: Tensor, draws: Tensor | None = None) -> Visible:
        for rbm in reversed(self.layers[1:]):
            features = rbm.mean_visible(features)[BELOW]
        return self.first.mean_visible(features, draws)

    def climb(self, visible: Visible, generator: Generator) -> tuple[Visible, Tensor]:
        """Draw each layer from the one below.

        With the top RBM's log p of those rows added, the mean over draws is the variational lower
        bound on log p(v). Each layer gives log p(v | h) - log p(h | v) = F(h) - F(v), free of Z.
        """
        total = self.first.bias.new_zeros(len(next(iter(visible.values()))))
        for rbm in self.stack[:-1]:
            hidden = rbm.hidden.sample(rbm.hidden_field(visible), generator)
            total += rbm.hidden_free_energy(hidden, rbm.draws(visible)) - rbm.free_energy(visible)
            visible = {BELOW: hidden}
        return visible, total
