# The best at classifying and retrieving 20 Newsgroups: a one-hot label and hybrid training.
data:
  class_path: newsgroups
  init_args: {validation: 0.02} # few, since the rest are also what retrieval searches
model:
  hidden_sizes: [120]
  epochs: 30
  label: {weight: 10, discriminative: 100}
  word_dropout: 0.5
  optimizer: Adam
  lr: 0.001
  centred: false
  init_std: 0.01
trainer:
  check_val_every_n_epoch: 5
