# Convolutional RBMs on MNIST, made sparse by the Laplace penalty, and fine-tuned as a network.
data:
  class_path: mnist
  init_args: {validation: 10000, batch_size: 32}
model:
  machine: {class_path: conv, init_args: {kernels: [9, 5], pools: 2}}
  hidden_sizes: [32, 64]
  epochs: 1
  penalty: {class_path: laplace, init_args: {strength: 0.3, target: 0.003, scale: 0.5}}
  optimizer: Adam
  lr: 0.01
  weight_decay: 0.0001
  bias_from_data: true
  init_std: 0.05
  offset: -8
  layers:
    2: {penalty: {strength: 0.1, target: 0.01}, offset: -5}
