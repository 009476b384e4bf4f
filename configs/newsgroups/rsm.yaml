# The replicated softmax on 20 Newsgroups: 5,000 words, 120 sparse hidden units, no labels.
data:
  class_path: newsgroups
  init_args: {validation: 0.02} # few, since the rest are also what retrieval searches
model:
  hidden_sizes: [120]
  epochs: 20
  penalty: {class_path: laplace, strength: 0.5, target: 0.05}
  offset: -2.5
  non_negative: true
  init_from_clusters: true
  word_dropout: 0.7
  optimizer: AdamW
  lr: 0.005
  weight_decay: 0.05
  centred: false
  init_std: 0.01
trainer:
  check_val_every_n_epoch: 5
