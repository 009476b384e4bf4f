# A classifier for your own table or images. Give --data.path and --data.label.
data: table
model:
  centred: true
  auto_epochs: 100
  optimizer: Adam
  lr: 0.003
  init_std: auto
finetune:
  auto_epochs: 300
  lr: 0.03
  schedule: cosine
  dropout: 0.1
  pieces: 128
  prior: 1.5
  label_smoothing: 0.02
  keep: last # on a few dozen validation rows, the best epoch is mostly the luckiest
trainer:
  check_val_every_n_epoch: 2
