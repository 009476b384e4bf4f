# The paper's Laplace-sparse RBM on MNIST, 784-500, fine-tuned as a classifier.
data: mnist
model:
  hidden_sizes: [500]
  epochs: 30
  penalty: {class_path: laplace, init_args: {strength: 0.1, target: 0.05, scale: 0.5}}
  lr: 0.05
  momentum: 0.9
  centred: false
  init_std: 0.01
finetune:
  epochs: 30
  lr: 0.005
  schedule: cosine
  dropout: 0.2
  input_dropout: 0.2
  label_smoothing: 0.05
