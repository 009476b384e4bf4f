# An RBM of 500 hidden units trained for its likelihood on MNIST, binarised by sampling.
data:
  class_path: mnist
  init_args: {validation: 2000, binarize: sample}
model:
  centred: true
  hidden_sizes: [500]
  epochs: 700
  sampler: {class_path: persistent, init_args: {steps: 3}}
  init_std: 0.01
  likelihood: true
  ais_chains: 50
  ais_steps: 30000
trainer:
  check_val_every_n_epoch: 50
