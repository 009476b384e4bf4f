# Synthetic rows that look like your own table's, with numbers in bins. Give --data.path.
data:
  class_path: table
  init_args: {bins: 16, batch_size: 200, test_fraction: 0.1}
model:
  centred: true
  hidden_sizes: [200]
  auto_epochs: 1200
  sampler: {class_path: tempering, init_args: {temperatures: 8}}
  label: {optional: true}
  lr: 0.6
  init_std: 0.01
trainer:
  check_val_every_n_epoch: 50
