# Topics of your own documents. Give --data.path; with --data.label it also classifies.
data:
  class_path: text
model:
  hidden_sizes: [50]
  epochs: auto
  label: {weight: 10, discriminative: 100, optional: true}
  optimizer: Adam
  lr: 0.002
  schedule: linear
  bias_from_data: true
