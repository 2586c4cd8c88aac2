datasets: datasets.yaml
evaluation:
  resamples: 100
settings:
  backbone: test_resnet
  batch_size: 4
  cache_dir: 'null'
  device: cpu
  epochs: 1
  image_size: 32
  learning_rate: 0.003
  pretrained: false
  stages: 1
  steps_per_epoch: 3
variants:
- configs:
  - methods/multiheads
  name: Heads
