# A classifier for your own table or images. Give --data.path and --data.label.
data:
  class_path: table
model:
  hidden_sizes: [200]
  epochs: auto
  auto_epochs: 100
  lr: 0.01
  momentum: 0.9
  centred: true
  schedule: linear
  bias_from_data: true
finetune:
  epochs: auto
  lr: 0.01
  dropout: 0.1
