# The paper's Laplace-sparse RBM on Pendigits, 16-10, fine-tuned as a classifier.
data: pendigits
model:
  hidden_sizes: [10]
  epochs: 100
  penalty: {class_path: laplace, init_args: {strength: 0.2, target: 0.1, scale: 0.5}}
  lr: 0.1
  momentum: 0.9
  schedule: linear
  bias_from_data: true
finetune:
  epochs: 150
  lr: 0.03
  trainer: {check_val_every_n_epoch: 2}
trainer:
  check_val_every_n_epoch: 5
