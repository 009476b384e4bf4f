# MNIST from 100 labels: the other images take part under the network's own predictions.
data:
  class_path: mnist
  init_args: {batch_size: 200, validation: 0, per_class: 10, pretrain_on_all: true}
model:
  hidden_sizes: [500, 500, 2000]
  epochs: 15
  lr: 0.05
  momentum: 0.9
  weight_decay: 0.0002
  centred: false
  init_std: 0.01
finetune:
  epochs: 10
  lr: 0.001
  schedule: cosine
  adversarial: 2.0
  dropout: 0.1
  input_dropout: 0.2
  keep: last
trainer:
  check_val_every_n_epoch: 5
