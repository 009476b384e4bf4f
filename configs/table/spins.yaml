# Configurations of -1 and +1, such as those of an Ising model. Give --data.path.
data:
  class_path: table
model:
  hidden_sizes: [128]
  hidden_units: spin
  penalty: {class_path: l1, init_args: {strength: 0.001}}
  epochs: auto
  auto_epochs: 1200
  sampler: {class_path: persistent, init_args: {steps: 10}}
  lr: 0.05
  schedule: linear
trainer:
  check_val_every_n_epoch: 20
