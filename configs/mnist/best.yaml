# Our lowest error on MNIST: 784-500-500-2000 with dropout, on all 60,000 rows.
data:
  class_path: mnist
  init_args: {batch_size: 200, validation: 0}
model:
  hidden_sizes: [500, 500, 2000]
  epochs: 30
  lr: 0.05
  momentum: 0.9
  weight_decay: 0.0002
  schedule: linear
  bias_from_data: true
finetune:
  epochs: 60
  lr: 0.001
  dropout: 0.2
  input_dropout: 0.35
  label_smoothing: 0.1
  keep: last
trainer:
  check_val_every_n_epoch: 5
