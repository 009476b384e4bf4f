seed_everything: 0
data:
  class_path: text
  init_args:
    batch_size: 100
    validation: 0.1
    per_class: null
    pretrain_on_all: false
    binarize: null
    path: /tmp/ab3c6f5/messy.csv
    test_path: null
    test_fraction: null
    separator: null
    decimal: null
    header: null
    skip_rows: null
    units_row: null
    quoted: null
    encoding: null
    sheet: null
    label: kind
    weight: null
    missing: null
    merge_lookalikes: false
    test_options: null
    stream: false
    text: note
    vocabulary: 2000
    select: frequency
    log_counts: true
    stop_words: true
    extra_stop_words: null
    min_df: null
    max_df: null
    ngrams: null
model:
  hidden_sizes:
  - 4
  epochs: 4
  visible_units: null
  hidden_units:
    class_path: bernoulli
    init_args: {}
  penalty:
    class_path: laplace
    init_args:
      strength: 0.2
      target: 0.05
      scale: 0.5
  sampler:
    class_path: cd
    init_args:
      steps: 1
  label:
    code: one_hot
    bits: null
    weight: 3.0
    generative: 1.0
    discriminative: 3.0
    unknown: infer
    optional: true
  optimizer: AdamW
  lr: 0.025
  momentum: null
  weight_decay: 0.05
  optimizer_args: null
  schedule: linear
  schedule_args: null
  max_grad_norm: null
  autoencoder: false
  centred: false
  bias_from_data: true
  init_std: 0.01
  word_dropout: 0.0
  auto_epochs: 200
  layers: null
  likelihood: false
  ais_chains: 100
  ais_steps: 10000
  init_from_clusters: true
  non_negative: true
  offset: -2.5
  machine:
    class_path: dbn
    init_args: {}
  objective:
    class_path: likelihood
    init_args: {}
finetune: null
trainer:
  precision: 32-true
save_every: 60.0
