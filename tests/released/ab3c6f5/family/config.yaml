seed_everything: 0
data:
  class_path: sequences
  init_args:
    batch_size: 200
    validation: 0.05
    per_class: null
    pretrain_on_all: false
    binarize: null
    path: /tmp/ab3c6f5/family.fasta
    test_path: null
    test_fraction: null
    alphabet: protein
    reweight: 0.8
    encoding: null
model:
  hidden_sizes:
  - 4
  epochs: 4
  visible_units: null
  hidden_units:
    class_path: drelu
    init_args: {}
  penalty:
    class_path: l1_squared
    init_args:
      strength: auto
  sampler:
    class_path: persistent
    init_args:
      steps: 2
      chains: 3
  label: null
  optimizer: SGD
  lr: 0.07
  momentum: null
  weight_decay: 0.0
  optimizer_args: null
  schedule: linear
  schedule_args: null
  max_grad_norm: 10.0
  autoencoder: false
  centred: true
  bias_from_data: true
  init_std: 0.01
  word_dropout: 0.0
  auto_epochs: 1200
  layers: null
  likelihood: true
  ais_chains: 100
  ais_steps: 10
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
  check_val_every_n_epoch: 20
  precision: 32-true
save_every: 60.0
