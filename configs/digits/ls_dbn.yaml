# The demo: a sparse deep belief network on 8 x 8 digits, with no download.
data:
  class_path: digits
  init_args: {batch_size: 32, binarize: sample} # grey values would give smudged samples
model:
  centred: true
  hidden_sizes: [200, 100]
  epochs: 250
  penalty: {class_path: laplace, init_args: {strength: 0.02, target: 0.1, scale: 0.5}}
  sampler: {class_path: persistent, init_args: {steps: 3, chains: 100}}
  lr: 0.15
  momentum: 0.9
  init_std: 0.01
finetune:
  epochs: 50
  lr: 0.01
  schedule: cosine
  dropout: 0.1
  trainer: {check_val_every_n_epoch: 1}
trainer:
  check_val_every_n_epoch: 10
