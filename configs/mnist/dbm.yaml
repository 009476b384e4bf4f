# A deep Boltzmann machine of MNIST, 784-500-1000, for its likelihood, its samples and its error.
data:
  class_path: mnist
  init_args: {validation: 0, binarize: sample}
model:
  centred: true
  machine: {class_path: dbm, init_args: {steps: 5}}
  hidden_sizes: [500, 1000]
  epochs: 350
  sampler: {class_path: persistent, init_args: {steps: 3}}
  init_std: 0.01
  layers:
    2: {epochs: 8, offset: -3, penalty: {class_path: laplace, init_args: {strength: 0.02}}}
    joint: {epochs: 40, optimizer: SGD, lr: 0.01, sampler: {init_args: {steps: 5}}}
  likelihood: true
  ais_chains: 100
  ais_steps: 100000
finetune:
  epochs: 50
  lr: 0.002
  schedule: cosine
  rectified: true
  adversarial: auto
  input_dropout: 0.2
  label_smoothing: 0.5 # this much makes the probabilities far too modest
  keep: last
trainer:
  check_val_every_n_epoch: 10
