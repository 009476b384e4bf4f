# An RBM of your own table, for features, samples, imputation and anomalies. Give --data.path.
data:
  class_path: table
model:
  centred: true
  hidden_sizes: [100]
  auto_epochs: 1200
  sampler: {class_path: trajectory, init_args: {steps: 2, chains: 50}}
  lr: 1.2
  max_grad_norm: 0.35 # so that the model does not leap away from its ladder
  schedule: cosine # the modes' shares settle in its long tail
  init_std: 0.01
trainer:
  check_val_every_n_epoch: 5
