seed_everything: 0
data:
  class_path: digits
  init_args:
    batch_size: 300
    validation: 0.1
    per_class: null
    pretrain_on_all: false
    binarize: sample
model:
  hidden_sizes:
  - 4
  - 3
  epochs: 4
  visible_units: null
  hidden_units:
    class_path: bernoulli
    init_args: {}
  penalty:
    class_path: laplace
    init_args:
      strength: 0.02
      target: 0.1
      scale: 0.5
  sampler:
    class_path: cd
    init_args:
      steps: 1
  label: null
  optimizer: SGD
  lr: 0.15
  momentum: 0.9
  weight_decay: 0.0
  optimizer_args: null
  schedule: linear
  schedule_args: null
  max_grad_norm: null
  autoencoder: false
  centred: false
  bias_from_data: true
  init_std: 0.01
  word_dropout: 0.0
  auto_epochs: 300
  layers: null
  likelihood: false
  ais_chains: 100
  ais_steps: 10000
  init_from_clusters: false
  non_negative: false
  offset: 0.0
  machine:
    class_path: conv
    init_args:
      kernels:
      - 3
      - 2
      pools: 2
  objective:
    class_path: likelihood
    init_args: {}
finetune:
  epochs: 4
  dropout: 0.1
  input_dropout: 0.0
  label_smoothing: 0.0
  self_training: 0.0
  frozen_layers: 0
  keep: accuracy
  start_from: null
  optimizer: Adam
  lr: 0.01
  momentum: null
  weight_decay: 0.0
  optimizer_args: null
  schedule: cosine
  schedule_args: null
  max_grad_norm: null
  auto_epochs: 300
  trainer:
    check_val_every_n_epoch: 1
  class_weight: null
  adversarial: 0.0
  pieces: 0
  prior: 0.0
  rectified: false
trainer:
  check_val_every_n_epoch: 10
  precision: 32-true
save_every: 60.0
