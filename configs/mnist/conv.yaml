# Convolutional RBMs on MNIST, made sparse by the Laplace penalty, and fine-tuned as a network.
data:
  class_path: mnist
  init_args: {batch_size: 32, validation: 0}
model:
  machine: {class_path: conv, init_args: {kernels: [9, 3], pools: 2}}
  hidden_sizes: [32, 128]
  auto_epochs: 35
  penalty: {class_path: laplace, init_args: {strength: 0.3, target: 0.02, scale: 0.5}}
  optimizer: Adam
  lr: 0.01
  weight_decay: 0.0001
  init_std: 0.05
  offset: -4 # where units start at their target
  schedule: constant
  layers:
    2: {lr: 0.02, weight_decay: 0.00001, penalty: {init_args: {strength: 0.1, target: 0.05}}}
finetune:
  auto_epochs: 500
  lr: 0.01
  schedule: cosine
  dropout: 0.2
  label_smoothing: 0.05
  keep: last
trainer:
  check_val_every_n_epoch: 5
