"""The deep Boltzmann machine."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rbmlab.core.labels import LABEL
from rbmlab.core.machines.base import Layout, StageSpec
from rbmlab.core.machines.dbn import BELOW, DBN
from rbmlab.core.machines.folded import Folded
from rbmlab.core.objectives.centring import base_rates
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.supervised.network import linears_of
from rbmlab.errors import require, require_positive
from rbmlab.limits import require_at_most

_JOINT_DEFAULTS: dict[str, Any] = {
    "optimizer": "Adam",
    "lr": 0.003,
    "momentum": None,
    "optimizer_args": None,
    "schedule": "linear",
    "schedule_args": None,
    "max_grad_norm": None,
    "centred": True,
}
"""A rate that suits one RBM would outrun a DBM's chains."""
_JOINT_KEYS = *_JOINT_DEFAULTS, "epochs", "auto_epochs", "weight_decay", "non_negative", "sampler"


class DBM(DBN):
    """A deep Boltzmann machine: RBMs trained one by one, and then together as one model.

    Args:
        steps: The rounds of mean field that infer the hidden layers from a row.
    """

    def __init__(self, steps: int = 10) -> None:
        super().__init__()
        require_positive(steps=steps)
        require_at_most(steps=steps)
        self.steps = steps
        self.joint: Folded | None = None
        """All layers as one RBM. Until there is one, the machine is a deep belief network."""

    def build(self, rbms: list[RBM], layout: Layout) -> list[RBM]:
        first = rbms[0]
        require(rbms[1:], "It needs two or more hidden_sizes, such as [500, 1000].")
        require(LABEL not in rbms[-1].blocks, "It takes no label block. Fine-tune it instead.")
        require(not first.has_draws, "It takes no counts, whose length would scale every layer.")
        kinds = {(type(rbm.hidden), rbm.hidden.values) for rbm in rbms}
        require(
            len(kinds) == 1 and first.hidden.values and not [*first.hidden.parameters()],
            "All its layers need the same hidden_units, with few values and no parameters of "
            "their own, such as bernoulli or spin.",
        )
        return rbms

    def stages(self, settings: Mapping[str, Any]) -> list[StageSpec]:
        """The last takes the section's epochs, its limits on weights, and chains that persist."""
        defaults = _JOINT_DEFAULTS | {"penalty": None, "objective": "likelihood"}
        if settings["sampler"]["class_path"] == "cd":
            defaults |= {"sampler": {"class_path": "persistent", "init_args": {"steps": 5}}}
        return [*super().stages(settings), StageSpec("joint", 0, defaults, _JOINT_KEYS)]

    def part(self, stage: StageSpec, rows: Callable[[], Visible]) -> RBM:
        """The folded machine is one RBM that faces the data, so it trains as a first layer does."""
        return super().part(stage, rows) if stage.is_greedy else self.joint or self.join(rows())

    def _new_joint(self) -> Folded:
        return Folded(self.layers, self.steps).to(self.device, self.first.bias.dtype)

    @torch.no_grad()
    def join(self, rows: Visible) -> Folded:
        """Make `joint` from the greedy layers, with the mean activities that they have on `rows`.

        The layer below already explains much of what a greedy layer has learned, so the weights
        between them are halved. At the mean activities, the biases make up for that and for the
        input from above.
        """
        joint, first, means = self._new_joint(), self.layers[0], []
        for rbm in self.layers:
            rows = {BELOW: rbm.output(rows)}
            means.append(rows[BELOW].mean(0))
        for name, block in first.blocks.items():
            target = joint.blocks[name]
            target.units.load_state_dict(block.units.state_dict())
            target.weight[:, joint.reach[name]] = block.weight
            target.bias.copy_(block.bias)
            target.base_field.copy_(block.base_field)
        biases = joint.biases()
        for bias, rbm in zip(biases, self.layers, strict=True):
            bias.copy_(rbm.bias)
        for n, (weight, rbm) in enumerate(zip(joint.couplings(), self.layers[1:], strict=True)):
            weight.copy_(0.5 * rbm.weight)
            biases[n] -= weight @ means[n + 1]
            biases[n + 1] += means[n] @ (rbm.weight - weight)
        for name, mean in zip(joint.unseen, means[1::2], strict=True):
            joint.blocks[name].base_field.copy_(first.hidden.field_for(mean))
        self.joint = joint
        return joint

    def keep_layers_alone(self) -> None:
        self.network = self.joint = None

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        if self.joint is None and "joint.bias" in state_dict:
            self.joint = self._new_joint()
        return super().load_state_dict(state_dict, *args, **kwargs)

    @property
    def generative_layers(self) -> list[RBM]:
        return self.layers if self.joint is None else [self.joint]

    @property
    def about_likelihood(self) -> str | None:
        return "The log-likelihood of a DBM is its variational lower bound."

    def reconstruct(self, layer: int, visible: Visible) -> tuple[Visible, Tensor, Visible]:
        if (joint := self.joint) is None:
            return super().reconstruct(layer, visible)
        phase = joint.phase(visible)
        means = joint.by_layer(phase.activity, phase.visible)
        reconstructed = joint.mean_visible(phase.activity)
        if not layer:
            return visible, means[0], {name: reconstructed[name] for name in visible}
        below = joint.by_layer(phase.activity, reconstructed)[layer - 1]
        return {BELOW: means[layer - 1]}, means[layer], {BELOW: below}

    def features(self, visible: Visible, labels: Tensor | None = None) -> Tensor:
        if (joint := self.joint) is None:
            return super().features(visible, labels)
        phase = joint.phase(visible)
        return joint.by_layer(phase.activity, phase.visible)[-1]

    def decode(self, features: Tensor, draws: Tensor | None = None) -> Visible:
        """By mean field with the top layer held, from the base rates."""
        if (joint := self.joint) is None:
            return super().decode(features, draws)
        rows = len(features)
        visible = {name: base_rates(block).repeat(rows, 1) for name, block in joint.blocks.items()}
        hidden = features.new_zeros(rows, joint.hidden_size)
        for _ in range(self.steps):
            joint.by_layer(hidden, visible)[-1].copy_(features)
            hidden = joint.phase(visible).activity
            joint.by_layer(hidden, visible)[-1].copy_(features)
            visible = joint.mean_visible(hidden)
        return visible

    @torch.no_grad()
    def unrolled(self, outputs: int) -> nn.Sequential:
        """One pass up, in which each layer takes the one above to be at its mean activity."""
        network = super().unrolled(outputs)
        if (joint := self.joint) is None:
            return network
        rates = {name: base_rates(block)[None] for name, block in joint.blocks.items()}
        means = joint.by_layer(joint.phase(rates).activity, rates)
        first = torch.cat([joint.blocks[name].weight[:, joint.odd[0]] for name in joint.seen])
        linears, couplings, biases = linears_of(network), joint.couplings(), joint.biases()
        for linear, weight, bias in zip(linears, [first, *couplings], biases, strict=False):
            linear.weight.copy_(weight.mT)
            linear.bias.copy_(bias)
        for linear, weight, above in zip(linears, couplings, means[1:], strict=False):
            linear.bias.add_(weight @ above[0])
        return network
