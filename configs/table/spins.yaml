# Configurations of -1 and +1, such as those of an Ising model. Give --data.path.
data:
  class_path: table
  init_args: {batch_size: 400, test_fraction: 0.1, validation: 0.05}
model:
  hidden_sizes: [128]
  # The built-in, which has a kernel, also where the example plugin has taken the name spin.
  visible_units: spin
  hidden_units: spin
  auto_epochs: 9000
  sampler: {class_path: persistent, init_args: {steps: 10}}
  penalty: {class_path: l1, init_args: {strength: 0.0005}}
  lr: 0.02
  schedule: cosine
  bias_from_data: false
  centred: false
  init_std: 0.01
trainer:
  check_val_every_n_epoch: 100
