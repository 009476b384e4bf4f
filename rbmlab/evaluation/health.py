"""Signs that training has failed without an error, each with what to try."""

from rbmlab.evaluation import Metrics

MANY_UNITS = 0.25
MISSED = 0.35
LOST = (
    "the model predicts a value from the rest of its row far worse than a guess would, so the "
    "weights have run away from the chains. Lower lr, or give the sampler more steps."
)
NOT_MIXING = (
    "the chains do not mix: {}. Try more Gibbs steps, a lower lr, a penalty on the weights or, "
    "for an RBM, the sampler trajectory."
)
IDLE_UNITS = "dead", "saturated", "same"
"""The kinds of problem in which hidden units do nothing."""


def diagnose(metrics: Metrics) -> dict[str, str]:
    """The problems that a stage's metrics on training rows show, by kind."""
    problems = {}
    if (dead := metrics.get("dead_units", 0)) > MANY_UNITS:
        problems["dead"] = (
            f"{dead:.0%} of the hidden units are dead (never on). "
            "Lower the penalty's strength, raise its target, or lower lr."
        )
    if (saturated := metrics.get("saturated_units", 0)) > MANY_UNITS:
        problems["saturated"] = (
            f"{saturated:.0%} of the hidden units are saturated (always on). "
            "Lower lr, set bias_from_data, or check the scale of the data."
        )
    if metrics.get("spread", 1) < 0.01:
        problems["same"] = (
            "every row gets nearly the same features: the units are saturated or have not started "
            "to learn. Set bias_from_data and init_std: auto, train for longer, change lr, or "
            "weaken any penalty."
        )
    if metrics.get("top_class_share", 0) > 0.995 > metrics.get("accuracy", 1):
        problems["one class"] = (
            "one class is predicted for nearly every row. If the others are rare, set "
            "finetune.class_weight to balanced. Else train for more epochs, change lr, or check "
            "that the pretrained features differ between rows."
        )
    elif (accuracy := metrics.get("accuracy", 0)) - metrics.get("balanced_accuracy", 1) > MISSED:
        problems["rare classes"] = (
            f"the rare classes are mostly missed: the accuracy is {accuracy:.0%}, but the balanced "
            f"accuracy {metrics['balanced_accuracy']:.0%}. If they matter, set "
            "finetune.class_weight to balanced."
        )
    if (rate := metrics.get("min_swap_rate", 1)) < 0.02:
        problems["swaps"] = (
            f"the chains do not mix: two rungs swap in only {rate:.1%} of tries. "
            "Raise the sampler's temperatures, or its rungs."
        )
    return problems
