seed_everything: 0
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
    class_path: trajectory
    init_args:
      steps: 2
      chains: 50
      swap_rate: 0.25
      rungs: 30
  label: null
  optimizer: SGD
  lr: 0.07180374727086954
  momentum: null
  weight_decay: 0.0
  optimizer_args: null
  schedule: cosine
  schedule_args: null
  max_grad_norm: 0.35
  autoencoder: false
  centred: true
  bias_from_data: true
  init_std: 0.01
  word_dropout: 0.0
  auto_epochs: 1200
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
finetune: null
trainer:
  check_val_every_n_epoch: 5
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
    label: null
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
save_every: 60.0
