# A Potts model of a protein or RNA family, for mutations and contacts. Give --data.path.
data:
  class_path: sequences
  init_args: {batch_size: 500, validation: 0.025, test_fraction: 0.025}
model:
  machine: pairwise
  hidden_sizes: []
  objective: plm
  penalty: {class_path: similar_letters, init_args: {strength: auto}}
  optimizer: Adam
  optimizer_args: {betas: [0.9, 0.99]}
  lr: 0.02
  auto_epochs: 80
  likelihood: true
  ais_steps: 2000
trainer:
  check_val_every_n_epoch: 10
