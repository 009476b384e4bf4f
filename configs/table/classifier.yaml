# A classifier for your own table or images. Give --data.path and --data.label.
data: table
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
  dropout: 0.05
  pieces: auto
  prior: 1.0
  label_smoothing: 0.02
  keep: last # on a few dozen validation rows, the best epoch is mostly the luckiest
trainer:
  check_val_every_n_epoch: 5
