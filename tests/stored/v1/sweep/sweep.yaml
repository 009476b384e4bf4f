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
    separator: null
    decimal: null
    header: null
    skip_rows: null
    quoted: true
    encoding: utf-8-sig
    path: messy.csv
    label: y
    test_path: null
    test_fraction: null
    ignore: null
    units: null
    image_size: null
model:
  hidden_sizes:
  - 4
  epochs: auto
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
finetune:
  epochs: auto
  dropout: 0.4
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
trainer:
  max_epochs: 2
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
