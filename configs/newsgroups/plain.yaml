# The replicated softmax on 20 Newsgroups without sparsity, as the second paper has it.
data:
  class_path: newsgroups
  init_args: {validation: 0.02} # few, since the rest are also what retrieval searches
model:
  hidden_sizes: [120]
  epochs: 10
  optimizer: Adam
  lr: 0.01
  centred: true
  init_std: 0.01
trainer:
  check_val_every_n_epoch: 5
