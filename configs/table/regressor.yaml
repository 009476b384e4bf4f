# Predicts one number, or several, from your own table or images. Give --data.path and --data.label.
data:
  class_path: table
  init_args: {regression: true}
model:
  centred: true
  hidden_sizes: [auto]
  auto_epochs: 30
  optimizer: Adam
  lr: 0.003
  init_std: auto
finetune:
  auto_epochs: 200
  lr: 0.03
  schedule: cosine
  prior: 1.0
  pieces: auto
  keep: last
trainer:
  check_val_every_n_epoch: 5
