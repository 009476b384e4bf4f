# An RBM of your own table, for features, samples and imputation. Give --data.path.
data:
  class_path: table
model:
  hidden_sizes: [100]
  epochs: auto
  auto_epochs: 1000
  sampler: {class_path: cd, init_args: {steps: 5}}
  optimizer: Adam
  lr: 0.01
  centred: true
  schedule: linear
  bias_from_data: true
trainer:
  check_val_every_n_epoch: 5
