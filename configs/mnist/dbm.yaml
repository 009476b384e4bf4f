# A deep Boltzmann machine of MNIST, 784-500-1000, for its likelihood, its samples and its error.
data:
  class_path: mnist
  init_args: {validation: 10000, binarize: sample}
model:
  machine: dbm
  hidden_sizes: [500, 1000]
  epochs: 10
  sampler: {class_path: persistent, init_args: {steps: 3}}
  centred: true
  lr: 0.1
  schedule: linear
  bias_from_data: true
  layers:
    1: {epochs: 60}
trainer:
  check_val_every_n_epoch: 10
