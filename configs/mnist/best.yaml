# A dense network with a low error on MNIST: 784-1000-1000, fine-tuned adversarially on all 60,000 rows.
data:
  class_path: mnist
  init_args: {batch_size: 200, validation: 0}
model:
  hidden_sizes: [1000, 1000]
  epochs: 15
  lr: 0.05
  momentum: 0.9
  weight_decay: 0.0002
  centred: false
  init_std: 0.01
finetune:
  epochs: 40
  lr: 0.006
  schedule: cosine
  rectified: true
  adversarial: 1.0
  dropout: 0.05
  input_dropout: 0.15
  label_smoothing: 0.4
  keep: last
trainer:
  check_val_every_n_epoch: 5
