# The couplings between columns of spins, or of any other two values. Give --data.path.
data:
  class_path: table
  init_args: {batch_size: 500, test_fraction: 0.1, validation: 0.05}
model:
  machine: pairwise
  hidden_sizes: []
  objective: plm
  penalty: {class_path: l2, init_args: {strength: auto}}
  optimizer: Adam
  optimizer_args: {betas: [0.9, 0.99]}
  lr: 0.1
  auto_epochs: 400
  likelihood: true
  ais_steps: 2000
trainer:
  check_val_every_n_epoch: 20
