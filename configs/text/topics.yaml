# Topics of your own documents. Give --data.path; with --data.label it also classifies.
data:
  class_path: text
model:
  hidden_sizes: [auto] # 50, unless the documents are few
  auto_epochs: 120
  label: {weight: 3, discriminative: 3, optional: true}
  penalty: {class_path: laplace, strength: 0.2, target: 0.05}
  offset: -2.5
  non_negative: true
  init_from_clusters: true
  optimizer: AdamW
  lr: 0.035
  weight_decay: 0.05
  centred: false
trainer:
  check_val_every_n_epoch: 5
