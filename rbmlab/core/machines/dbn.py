"""The deep belief network."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from torch import Generator, Tensor, nn

from rbmlab.core.blocks import Block
from rbmlab.core.labels import (
    LABEL,
    LabelBlock,
    code_scores,
    hidden_activity,
    label_block,
    with_label,
    with_likeliest_label,
)
from rbmlab.core.likelihood.attribution import attribution_of
from rbmlab.core.likelihood.partition import (
    Estimate,
    can_enumerate,
    log_partition,
    reverse_log_partition,
)
from rbmlab.core.likelihood.scores import log_score, marginal_log_score, with_rest_drawn
from rbmlab.core.likelihood.unbounded import require_partition_function
from rbmlab.core.machines.base import SAMPLING_STEPS, Attribution, Completion, Machine
from rbmlab.core.mcmc.chain_init import MEAN, chain_init_of, held_log_likelihood
from rbmlab.core.mcmc.gibbs import ChainRunner, GibbsSchedule, run_chains
from rbmlab.core.mcmc.sampling import LAST_STEPS, complete, equilibrate, with_held
from rbmlab.core.random import systematic_resample
from rbmlab.core.rbm import RBM, Visible, side_by_side
from rbmlab.core.supervised.network import unroll

BELOW = "below"
"""The name of the block through which a layer sees the one below."""
FEWEST_CANDIDATES = 2000
STEPS_WITHOUT_CHAINS = 400
"""Contrastive divergence trains short chains, and long ones drift away from the data."""
MARGINAL_CHAINS, MARGINAL_STEPS = 10, 100
"""The size of the AIS that sums out a row's missing cells."""
SHORTENING_ROUNDS = 10


def _of_first(name: str) -> Any:
    return property(attrgetter(f"first.{name}"))


class DBN(Machine):
    """A deep belief network: RBMs, each on the mean activity of the one below.

    It is a `Machine` with every method defined. It also has its first RBM's `weight`,
    `visible_bias`, `hidden_bias`, `energy`, `free_energy`, `log_partition` and `gibbs`.
    """

    weight, visible_bias, hidden_bias = map(_of_first, ("weight", "visible_bias", "hidden_bias"))
    energy, free_energy = map(_of_first, ("energy", "free_energy"))
    log_partition, gibbs = map(_of_first, ("log_partition", "gibbs"))

    @property
    def generative_layers(self) -> list[RBM]:
        """The RBMs that make the generative model, from the data up."""
        return self.layers

    @property
    def first(self) -> RBM:
        """The RBM that faces the data. It scores rows, and fills their missing cells."""
        return self.generative_layers[0]

    @property
    def top(self) -> RBM:
        """The RBM whose chains give samples. It alone can have a label block."""
        return self.generative_layers[-1]

    def rbm_for(self, purpose: str) -> RBM:
        return self.first

    @property
    def rbms_with_chains(self) -> list[RBM]:
        return [*dict.fromkeys([*self.layers, *self.generative_layers])]

    @property
    def growth(self) -> int:
        width = self.first.visible_size
        return max([1, *(rbm.hidden_size // width for rbm in self.layers if rbm.positions > 1)])

    @property
    def multiplications(self) -> int:
        return sum(rbm.weight.numel() * rbm.positions for rbm in self.generative_layers)

    @property
    def blocks(self) -> Mapping[str, Block]:
        return self.first.blocks

    @property
    def _data_blocks(self) -> Mapping[str, Block]:
        return {name: block for name, block in self.layers[0].blocks.items() if name != LABEL}

    @property
    def label(self) -> LabelBlock | None:
        return label_block(self.top)

    def input_of(self, layer: int, visible: Visible) -> Visible:
        for rbm in self.layers[:layer]:
            visible = {BELOW: rbm.output(visible)}
        return visible

    def features(self, visible: Visible, labels: Tensor | None = None) -> Tensor:
        top, inputs = self.layers[-1], self.input_of(-1, visible)
        return top.output(inputs) if self.label is None else hidden_activity(top, inputs, labels)

    def outputs(self, visible: Visible) -> Tensor:
        """The fine-tuned network's outputs or, without one, the label block's class scores."""
        if self.network is not None:
            outputs: Tensor = self.network(side_by_side(visible))
            return outputs
        return self.label_scores(self.input_of(-1, visible))

    def label_scores(self, seen: Visible) -> Tensor:
        if self.label is None:
            return super().label_scores(seen)
        return code_scores(self.top, seen, self.label.codes)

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
        run_chains: ChainRunner = run_chains,
    ) -> tuple[Visible, Visible]:
        """Chains in the top RBM, then one pass down.

        The top of several layers cannot hold what is given, so more rows are passed down, and
        resampled by the probability that they give it.
        """
        first, top, given = self.first, self.top, given or {}
        held = {} if code is None else {LABEL: code[None]}
        resamples = given and self.is_deep
        phase = equilibrate(
            top,
            max(FEWEST_CANDIDATES, 4 * rows) if resamples else rows,
            steps,
            generator,
            held if resamples else held | given,
            draws if top.has_draws else None,
            run_chains,
        )
        hidden = self.pass_down(phase.field, generator, mean=mean)
        top_inputs = {BELOW: phase.visible[BELOW]} if self.is_deep else {}
        if resamples:
            index = systematic_resample(
                held_log_likelihood(first, hidden, given)[0], rows, generator
            )
            hidden, top_inputs = hidden[index], {BELOW: top_inputs[BELOW][index]}
        if mean:
            visible = first.mean_visible(hidden, draws)
        else:
            visible = first.sample_visible(hidden, generator, draws)
        return with_held(visible, given), top_inputs

    def pass_down(self, field: Tensor, generator: Generator, *, mean: bool = False) -> Tensor:
        """The first layer's hidden states, from the field of the top layer's."""
        hidden = self.top.hidden.sample(field, generator)
        for rbm in reversed(self.generative_layers[1:]):
            below = rbm.mean_visible(hidden) if mean else rbm.sample_visible(hidden, generator)
            hidden = below[BELOW]
        return hidden

    @property
    def usual_steps(self) -> int:
        """A ladder gives thousands of starts in the right proportions, so few steps need follow."""
        if not self.top.chains or self.top.has_draws:
            return STEPS_WITHOUT_CHAINS
        return LAST_STEPS if self.top.chains["hidden"].ndim == 3 else SAMPLING_STEPS

    def shorten_sampling(self, generator: Generator) -> None:
        """Run any ladder once, and keep only the states of its top rung."""
        for rbm in self.generative_layers:
            if rbm.chains and (chain_init := chain_init_of(rbm, SHORTENING_ROUNDS, generator)):
                means = {name: mean for name, mean in rbm.chains.items() if name.startswith(MEAN)}
                rbm.chains = means | {"hidden": chain_init.hidden}

    def completion(
        self, steps: int, generator: Generator, run_chains: ChainRunner = run_chains
    ) -> Completion:
        """The steps are shared among a row's chains."""
        rbm = self.first
        chain_init = chain_init_of(rbm, steps, generator)

        def fill(visible: Visible, labels: Tensor, *, mean: bool, chains: int) -> Visible:
            held, length = with_label(rbm, visible, labels), steps // chains
            return complete(
                rbm,
                held,
                length,
                generator,
                mean=mean,
                chains=chains,
                init=chain_init,
                run_chains=run_chains,
            )

        return fill

    def redraw(
        self,
        visible: Visible,
        held: Visible,
        labels: Tensor,
        betas: Tensor,
        generator: Generator,
        run_chains: ChainRunner = run_chains,
    ) -> Visible:
        held = with_label(self.first, held, labels)
        start = with_held(with_rest_drawn(self.first, visible, generator), held)
        return run_chains(self.first, start, GibbsSchedule(betas, held), generator).visible

    def log_score(self, visible: Visible) -> Tensor:
        return log_score(self.first, visible)

    def marginal_log_score(
        self, visible: Visible, generator: Generator, run_chains: ChainRunner = run_chains
    ) -> Tensor:
        return marginal_log_score(
            self.first, visible, MARGINAL_CHAINS, MARGINAL_STEPS, generator, run_chains
        )

    def attribution(self, visible: Visible) -> Attribution:
        return attribution_of(
            self.first, self.first.phase(with_likeliest_label(self.first, visible))
        )

    def log_bound(self, visible: Visible, generator: Generator) -> Tensor:
        above, lower_terms = self.sample_upward(visible, generator)
        return lower_terms + log_score(self.top, above)

    @property
    def is_deep(self) -> bool:
        return len(self.generative_layers) > 1

    def log_z(
        self,
        chains: int,
        steps: int,
        generator: Generator,
        lengths: Tensor | None = None,
        run_chains: ChainRunner = run_chains,
    ) -> Estimate:
        return log_partition(self.top, chains, steps, generator, lengths, run_chains)

    @property
    def has_exact_z(self) -> bool:
        return can_enumerate(self.top)

    def reverse_log_z(
        self,
        visible: Visible,
        steps: int,
        generator: Generator,
        run_chains: ChainRunner = run_chains,
    ) -> Tensor:
        starts = with_rest_drawn(self.top, self.sample_upward(visible, generator)[0], generator)
        return reverse_log_partition(self.top, starts, steps, generator, run_chains)

    def require_distribution(self) -> None:
        require_partition_function(self.top)

    @property
    def about_likelihood(self) -> str | None:
        bound = "The log-likelihood of a DBN is its variational lower bound."
        return bound if self.layers[1:] else None

    def decode(self, features: Tensor, draws: Tensor | None = None) -> Visible:
        for rbm in reversed(self.layers[1:]):
            features = rbm.mean_visible(features)[BELOW]
        return self.first.mean_visible(features, draws)

    def sample_upward(self, visible: Visible, generator: Generator) -> tuple[Visible, Tensor]:
        """Draw each layer from the one below.

        With the top RBM's log p of those rows added, the mean over draws is the variational lower
        bound on log p(v). Each layer gives log p(v | h) - log p(h | v) = F(h) - F(v), free of Z.
        """
        total = self.first.bias.new_zeros(len(next(iter(visible.values()))))
        for rbm in self.generative_layers[:-1]:
            hidden = rbm.hidden.sample(rbm.hidden_field(visible), generator)
            total += rbm.hidden_free_energy(hidden, rbm.draws(visible)) - rbm.free_energy(visible)
            visible = {BELOW: hidden}
        return visible, total
