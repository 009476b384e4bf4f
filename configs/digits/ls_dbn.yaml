# The demo: a sparse deep belief network on 8 x 8 digits, with no download.
data:
  class_path: digits
  init_args: {batch_size: 32}
model:
  hidden_sizes: [200, 100]
  epochs: 30
  penalty: {class_path: laplace, init_args: {strength: 0.02, target: 0.1, scale: 0.5}}
  lr: 0.1
  momentum: 0.9
  schedule: linear
  bias_from_data: true
finetune:
  epochs: 50
  lr: 0.01
  dropout: 0.1
