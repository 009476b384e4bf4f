# The likeliest model of a table of 0s and 1s, or of spins. Give --data.path.
data:
  class_path: table
  init_args: {batch_size: 400}
model:
  machine: pairwise
  hidden_sizes: [auto]
  penalty: {class_path: sparse_couplings, init_args: {strength: auto, ratio: auto}}
  trials: 9
  sampler: {class_path: persistent, init_args: {chains: 400}}
  optimizer: Adam
  optimizer_args: {betas: [0.0, 0.99]} # with momentum, the weights and the chains chase each other
  lr: 0.025
  schedule: cosine
  likelihood: cautious
  ais_steps: 20000
  monitor_steps: 2000
trainer:
  check_val_every_n_epoch: null
