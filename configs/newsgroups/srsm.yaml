# The supervised replicated softmax on 20 Newsgroups: the class as 5 more visible bits.
data:
  class_path: newsgroups
  init_args: {validation: 0.02} # few, since the rest are also what retrieval searches
model:
  hidden_sizes: [120]
  epochs: 30
  label: {code: binary, bits: 5, weight: 3}
  optimizer: Adam
  lr: 0.001
  schedule: constant
  centred: false
  init_std: 0.01
trainer:
  check_val_every_n_epoch: 5
