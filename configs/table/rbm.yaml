# An RBM of your own table, for imputation, anomalies, samples and features. Give --data.path.
data:
  class_path: table
  init_args: {bins: auto}
model:
  centred: true
  hidden_sizes: [100]
  auto_epochs: 600
  sampler: {class_path: persistent, init_args: {steps: 3, turns: 16}}
  lr: 1.2
  max_grad_norm: 1.0
  schedule: cosine # the modes' shares settle in its long tail
  init_std: 0.01
  cell_updates: 700
trainer:
  check_val_every_n_epoch: 20
