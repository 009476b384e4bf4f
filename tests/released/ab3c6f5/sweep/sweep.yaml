format: 1
seed_everything: 0
data:
  class_path: table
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
    ignore: null
    units: null
    bins: null
    dates: null
    image_size: null
    regression: false
model:
  hidden_sizes:
  - 4
  epochs: 4
  visible_units: null
  hidden_units:
    class_path: bernoulli
    init_args: {}
  penalty: null
  sampler:
    class_path: cd
    init_args:
      steps: 1
  label: null
  optimizer: Adam
  lr: 0.003
  momentum: null
  weight_decay: 0.0
  optimizer_args: null
  schedule: linear
  schedule_args: null
  max_grad_norm: null
  autoencoder: false
  centred: true
  bias_from_data: true
  init_std: auto
  word_dropout: 0.0
  auto_epochs: 100
  layers: null
  likelihood: false
  ais_chains: 100
  ais_steps: 10000
  init_from_clusters: false
  non_negative: false
  offset: 0.0
  machine:
    class_path: dbn
    init_args: {}
  objective:
    class_path: likelihood
    init_args: {}
finetune:
  epochs: 4
  dropout: 0.1
  input_dropout: 0.0
  label_smoothing: 0.02
  self_training: 0.0
  frozen_layers: 0
  keep: last
  start_from: null
  optimizer: Adam
  lr: 0.03
  momentum: null
  weight_decay: 0.0
  optimizer_args: null
  schedule: cosine
  schedule_args: null
  max_grad_norm: null
  auto_epochs: 300
  trainer: {}
  class_weight: null
  adversarial: 0.0
  pieces: 128
  prior: 1.5
  rectified: false
trainer:
  check_val_every_n_epoch: 2
save_every: 60.0
sweep:
  space:
    model.lr:
      low: 0.001
      high: 0.1
  method: random
  trials: 2
  seeds: 1
  at_once: 8
  metric: null
  direction: null
