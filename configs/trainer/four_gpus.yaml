# Four GPUs on one machine. Give it after a recipe, as a second --config.
trainer:
  accelerator: cuda
  devices: 4
  strategy: ddp
