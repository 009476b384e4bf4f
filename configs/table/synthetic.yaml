# Synthetic rows that look like your own table's, with numbers in bins. Give --data.path.
data:
  class_path: table
  init_args: {bins: 32, batch_size: 128, test_fraction: 0.1}
model:
  centred: true
  hidden_sizes: [128]
  auto_epochs: 800
  sampler: {class_path: persistent, init_args: {steps: 3, turns: 16}}
  label: {optional: true}
  optimizer: Adam
  momentum: 0.3
  lr: 0.01
  init_std: 0.02
trainer:
  check_val_every_n_epoch: 20
