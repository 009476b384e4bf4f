# The paper's Laplace-sparse RBM on Pendigits, 16-10, fine-tuned as a classifier.
data: pendigits
model:
  hidden_sizes: [10]
  epochs: 150
  penalty: {class_path: laplace, init_args: {strength: 0.03, target: 0.02, scale: 0.5}}
  bias_from_data: false
  centred: false
  init_std: 0.01
finetune:
  epochs: 150
  lr: 0.03
  schedule: cosine
  label_smoothing: 0.02
  trainer: {check_val_every_n_epoch: 2}
trainer:
  check_val_every_n_epoch: 5
