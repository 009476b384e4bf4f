# For `rbmlab sweep`: the paper's whole grid over λ, p and u on Pendigits, by its own protocol.
data:
  class_path: pendigits
  init_args: {per_class: 100}
model:
  hidden_sizes: [10]
  epochs: 1000
  lr: 1.0
  penalty: laplace
  schedule: constant
  bias_from_data: false
  centred: false
  init_std: 0.01
finetune:
  epochs: 1000
  optimizer: SGD
  lr: 1.0
  schedule: constant
  keep: last
sweep:
  space:
    model.penalty.strength: {low: 0.1, high: 1.0, steps: 10}
    model.penalty.target: {low: 0.01, high: 0.1, steps: 10}
    model.penalty.scale: {low: 0.1, high: 1.0, steps: 10}
