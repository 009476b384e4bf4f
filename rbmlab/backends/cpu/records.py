"""The structs in which Python passes arguments to the kernels."""

from rbmlab.backends.cpu.intrinsics import Doubles, Floats, Ints, Longs, Record, Shorts

ONE_HOT, COUNTS, BINARY, RELU, DOUBLE_RELU, GAUSSIAN, LEVELS, PLUGIN = range(8)
"""Kinds of units. `BINARY` have two values and `LEVELS` a few. Torch answers for a `PLUGIN`."""
FROM_DATA, HIDDEN_MEANS, DRAW_HIDDEN, DRAW_VISIBLE = range(4)
"""What it is asked."""
SGD, ADAM = range(2)
LAPLACE, QUADRATIC, L1_ACTIVITY, CROSS_ENTROPY, TABULATED = range(5)
PACK, DATA, CHAINS, MEANS, FIELD_GRADS, GRADIENT, STEP, UNPACK = (1 << n for n in range(8))
"""The phases of an update, in order."""
ALL_PHASES = 2 * UNPACK - 1


class Parameter(Record):
    """A tensor of the model, with its optimiser's settings and state."""

    values: Floats
    grads: Floats
    """Only the units' own parameters keep theirs here."""
    first_moment: Floats
    second_moment: Floats
    steps: int
    rule: int
    rate: float
    momentum: float
    second_momentum: float
    epsilon: float
    decay: float
    shrink: float
    """The factor of AdamW's decay."""
    non_negative: int


class Group(Record):
    """Units that share one softmax, or any run of those that stand alone."""

    kind: int
    start: int
    size: int
    low: float
    high: float
    tilt: float
    """The two values of binary units, and the log-odds of the higher at a field of 0."""
    count: int
    values: Floats
    logits: Floats
    """Of units with more levels, each one and its log-weight. They lie from `low` to `high`."""
    floor: float
    log_excess: Parameter
    learns: int
    """The variance of Gaussian units, and whether it is trained."""
    gap: Parameter
    skew: Parameter
    """Those of double ReLUs."""


class Side(Record):
    """One layer, with its blocks side by side. Its matrices have a row for each row or chain."""

    size: int
    offset: int
    """Where it begins in the layer, if it is only a part of one."""
    pitch: int
    """The distance between rows."""
    groups: Group
    group_count: int
    weights: Floats
    """From the other side to this one, in strips."""
    height: int
    """The rows in each of those strips."""
    is_fixed: int
    fixed_weights: Shorts
    quanta: Floats
    """Whether the products take the same strips in fixed point, and what a 1 then stands for."""
    bias: Floats
    scaled: int
    """Whether a row's length multiplies the bias."""
    unscaled: float
    """What is then added to it."""
    base: Floats
    """The field at β = 0."""
    fields: Floats
    means: Floats
    variances: Floats
    """Only of `LEVELS`."""
    states: Floats
    scratch: Floats


class Part(Record):
    """Some hidden units, and a visible side whose fields are their share of the whole fields."""

    hidden: Side
    visible: Side


class Block(Record):
    start: int
    size: int
    gain: float
    is_label: int
    transposed: int
    """Whether its tensors are [hidden, visible], as those of a network are."""
    resident: int
    """Whether its weights are stepped in their strips, and copied back only at the end."""
    weight: Parameter
    bias: Parameter
    runs: Ints
    """For each unit, the start and the size of its run of ordered bins, or two zeros."""
    smoothing: Floats
    longest_run: int


class Net(Record):
    visible: Side
    hidden: Side
    parts: Part
    part_count: int
    blocks: Block
    block_count: int
    bias: Parameter
    strips: Parameter
    """Only its memory is used: the weights on their way up, and any moments laid out alike."""
    lengths: Floats
    """Each row's number of draws, or 1."""
    chunk: int
    """How many visible units' weights are worked on together."""
    goes_down: int
    """Whether the strips for the way down are kept."""
    answer: int
    question: Longs
    """The address of any function by which torch answers for a plugin, and its arguments."""


class Source(Record):
    """The training rows of a block: dense, or in compressed rows if `sparse`."""

    start: int
    size: int
    values: Floats
    starts: Longs
    columns: Ints
    sparse: int
    counts: int
    drawn: int
    """Whether its fractions are drawn as 0 or 1."""
    dropout: float
    low: float
    high: float
    """What 0 and 1 are to become."""


class Term(Record):
    """A penalty on the mean activity."""

    kind: int
    strength: float
    target: float
    scale: float
    decay: float
    average: Floats
    margin: float
    table: Floats
    """Each unit's gradient at some activities: [points, units]."""


class Labels(Record):
    """A label block. Its `trials` are the hidden side with each class tried on each row."""

    block: Block
    classes: Longs
    """Of the training rows."""
    count: int
    codes: Floats
    discriminative: float
    trials: Side
    shifts: Floats
    """What each class adds to the hidden field."""
    score_grads: Floats
    """[rows, classes]"""
    corrections: Floats
    """For the gradient of the block's weights, which credits all to each row's own code."""


class Grads(Record):
    """A parameter's gradient, as rows that lie `pitch` apart."""

    values: Floats
    rows: int
    size: int
    pitch: int


class Updates(Record):
    """Some updates of one model. The data's rows come first, and then the chains, hottest first."""

    net: Net
    sources: Source
    source_count: int
    order: Longs
    edges: Longs
    """Where each batch begins in `order`, and where the last ends."""
    keys: Longs
    batch_size: int
    chain_total: int
    """Both over all ranks, or 0 if these rows are all."""
    generative: float
    has_labels: int
    labels: Labels

    steps: int
    persistent: int
    chains: int
    first_chain: int
    turns: int
    waiting: Floats
    """With more than one turn, the hidden states of all sets of chains: [turns, chains, pitch]."""
    rungs: int
    swaps: Floats
    """[rungs - 1, chains]"""

    terms: Term
    term_count: int
    l1: float
    l1_squared: float
    """The strengths of the penalties on the weights, whose gradient is `signs` times `factors`."""
    signs: Floats
    factors: Floats
    mean: Floats
    """The hidden activity, averaged over the batch."""
    has_extra_grads: int
    extra_grads: Floats
    """What torch adds to the gradient for the data's hidden field."""
    field_grads: Floats
    """The gradient for each row's hidden field, in strips."""
    height: int
    fixed_grads: Shorts
    grad_quanta: Floats

    centring: float
    """The running average's rate, or 0 for no centring."""
    warm_up: float
    centre: Floats
    seen: int
    base_rates: Floats
    hidden_shifts: Floats
    """Each chunk's share of what centring takes from the hidden biases' gradient."""
    visible_shifts: Floats
    """Each part's share of what it takes from the visible biases' gradient."""

    shapes_steps: int
    """Whether the weights' step is smoothed over ordered bins, or offsets the biases."""
    offsets_steps: int
    """If so, the shifts are those of the biases themselves, and not of their gradient."""

    learns_variances: int
    weight_grads: Floats
    visible_grads: Floats
    hidden_grads: Floats
    max_grad_norm: float
    """Or 0, for no clipping."""
    grads: Grads
    grad_count: int


class Walk(Record):
    """Gibbs steps at a series of temperatures."""

    net: Net
    rows: int
    betas: Doubles
    keys: Longs
    holds: int
    held: Floats
    """The visible values that stay as they are, with NaN for the others."""
    log_weights: Doubles
    first_summed: int
    sums: Floats
    """Of the visible means, from step `first_summed` on."""


class Ladder(Record):
    """Rounds of Gibbs steps and swaps between some models."""

    rungs: Net
    spares: Side
    """Each rung's hidden side again, for the fields of another's rows."""
    count: int
    chains: int
    keys: Longs
    packed: int
    """How many rungs, from the first, have not changed since the last call."""
    scores: Doubles
    """-F of the rows of the rungs from two below to two above each: [rungs, 5, chains]."""


class Layer(Record):
    """A layer of a network. On the way back, its hidden states are the gradient for its outputs."""

    net: Net
    ramp: float
    """The slope of its activation, or 0 for a sigmoid."""
    dropout: float
    """Of its inputs."""
    field_grads: Floats
    """The hidden states again, in strips."""
    weight_grads: Floats
    bias_grads: Floats
    prior_means: Floats


class Tunings(Record):
    """Some updates of a network."""

    sources: Source
    source_count: int
    order: Longs
    edges: Longs
    keys: Longs
    batch_size: int
    input_count: int
    ends: Floats
    runs: Longs
    ramps: Floats
    ramp_gain: float
    ramp_count: int
    """Of any piecewise-linear encoding. `runs` has where each input's ramps begin."""
    layers: Layer
    layer_count: int
    frozen: int
    height: int
    """Of the strips of gradients."""
    regression: int
    classes: Longs
    targets: Floats
    smoothing: float
    weighted: int
    weights: Floats
    prior: float
    noise: Floats
    """Each row's share of what scales the prior."""


class Product(Record):
    """A CSR matrix of `rows` by `depth`, times one of `depth` by `columns`."""

    rows: int
    depth: int
    columns: int
    starts: Longs
    units: Ints
    values: Floats
    panels: Floats
    result: Floats


class Sweeps(Record):
    """Gibbs sweeps of `rows` chains over the sites of a pairwise machine."""

    rows: int
    sites: int
    widest: int
    edges: Ints
    """Where each site's units begin, and where the last one's end."""
    lows: Floats
    highs: Floats
    panels: Floats
    units: Ints
    values: Floats
    """The chains' states, as one unit and its value for each site: [rows, sites]."""
    holds: int
    held: Ints
    external: Floats
    external_pitch: int
    fields: Floats
    pitch: int
    beta: float
    keys: Longs


class Flips(Record):
    """Gibbs steps of `rows` chains in a pairwise machine of two-valued units."""

    rows: int
    visible: int
    size: int
    """The number of visible units, and that of all, with the hidden ones last."""
    pitch: int
    matrix: Floats
    base: Floats
    bias: Floats
    """The field at β = 0, and what β = 1 adds to it."""
    lows: Floats
    highs: Floats
    moves: int
    starts: Ints
    members: Ints
    """The sets of units that may flip together, as a CSR matrix."""
    states: Floats
    betas: Doubles
    keys: Longs
    log_weights: Doubles


class Call(Record):
    """One call of a kernel, which every thread gets. All kinds of job have one address."""

    walk: Walk
    ladder: Ladder
    updates: Updates
    tunings: Tunings
    product: Product
    sweeps: Sweeps
    flips: Flips
    models: int
    first: int
    stop: int
    """The numbers of the updates or steps to make."""
    phases: int
    thread_number: int
    thread_count: int
    barrier: int
    """Addresses of OpenMP's functions, or 0 for a thread that works alone."""
