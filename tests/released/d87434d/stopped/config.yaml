seed_everything: 0
data:
  class_path: digits
  init_args:
    batch_size: 300
    validation: 0.1
    per_class: null
    pretrain_on_all: false
    binarize: null
model:
  hidden_sizes:
  - 4
  - 3
  epochs: 2
  visible_units: null
  hidden_units:
    class_path: bernoulli
    init_args: {}
  penalty:
    class_path: cross_entropy
    init_args:
      strength: 0.1
      target: 0.05
      decay: 0.0
  sampler:
    class_path: persistent
    init_args:
      steps: 1
      chains: 5
  label: null
  optimizer: SGD
  lr: 0.1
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
finetune:
  epochs: 2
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
  trainer: {}
trainer:
  precision: 32-true
save_every: 60.0
