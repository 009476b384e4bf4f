# The paper's Laplace-sparse deep belief network on MNIST, 784-500-500.
data: mnist
model:
  hidden_sizes: [500, 500]
  epochs: 10
  penalty: {class_path: laplace, init_args: {strength: 0.1, target: 0.05, scale: 0.5}}
  lr: 0.05
  momentum: 0.9
  centred: false
  init_std: 0.01
finetune:
  epochs: 20
  lr: 0.002
  schedule: cosine
  dropout: 0.2
  input_dropout: 0.2
  label_smoothing: 0.05
