# A Potts model of a protein or RNA family, by its likelihood, for samples. Give --data.path.
data:
  class_path: sequences
  init_args: {batch_size: 1000, validation: 0.025, test_fraction: 0.025}
model:
  machine: pairwise
  hidden_sizes: []
  sampler: {class_path: persistent, init_args: {steps: 5, chains: 1000}}
  penalty: {class_path: l2, init_args: {strength: auto, scale: 0.08}}
  optimizer: Adam
  optimizer_args: {betas: [0.5, 0.99]}
  lr: 0.02
  schedule: cosine
  auto_epochs: 100
  likelihood: true
  ais_steps: 2000
trainer:
  check_val_every_n_epoch: 20
