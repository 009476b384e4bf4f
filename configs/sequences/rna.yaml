# An RBM of an RNA family, for features, samples and scores. Give --data.path.
data:
  class_path: sequences
  init_args: {alphabet: rna, batch_size: 200, validation: 0.05}
model:
  centred: true
  hidden_sizes: [200]
  hidden_units: drelu
  auto_epochs: 1200
  sampler: {class_path: persistent, init_args: {steps: 2, chains: 300}}
  penalty: {class_path: l1_squared, init_args: {strength: auto}}
  lr: 0.07
  max_grad_norm: 10 # long sequences in a few tight clades would diverge without it
  init_std: 0.01
  likelihood: true
trainer:
  check_val_every_n_epoch: 20
