# Our best accuracy on Pendigits: 16-128-128 with strong label smoothing, on all training rows.
# Pretraining leaves layer 2 nearly silent, and warns of it. Validation rows preferred that start.
data:
  class_path: pendigits
  init_args: {validation: 0}
model:
  hidden_sizes: [128, 128]
  epochs: 30
  lr: 0.05
  momentum: 0.9
  centred: false
  init_std: auto
finetune:
  epochs: 200
  schedule: cosine
  dropout: 0.05
  label_smoothing: 0.6
  keep: last
trainer:
  check_val_every_n_epoch: 10
