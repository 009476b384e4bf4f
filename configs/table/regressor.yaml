# Predicts one number, or several, from your own table or images. Give --data.path and --data.label.
data:
  class_path: table
  init_args: {regression: true}
model:
  hidden_sizes: [300]
  epochs: auto
  auto_epochs: 100
  optimizer: Adam
  lr: 0.003
  schedule: linear
  centred: true
  bias_from_data: true
  init_std: auto
finetune:
  epochs: auto
  lr: 0.03
  prior: 1.0
  pieces: 128
  keep: last
trainer:
  check_val_every_n_epoch: 2
