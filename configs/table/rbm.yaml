# An RBM of your own table, for features, samples and imputation. Give --data.path.
data:
  class_path: table
model:
  hidden_sizes: [100]
  epochs: auto
  auto_epochs: 1000
  sampler: trajectory
  optimizer: Adam
  lr: 0.01
  centred: true
  schedule: cosine
  bias_from_data: true
trainer:
  check_val_every_n_epoch: 5
