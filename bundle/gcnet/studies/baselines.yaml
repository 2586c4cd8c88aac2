# GCNet against the six baselines of its appendix, which publishes no figures for them.
# For the other settings, name aca or sigf under configs. On a CPU, add quick after it.
title: GCNet and its baselines
datasets: ../datasets.yaml
configs: [refuge]
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
# By default the columns are each group's mF, mQWK and mAUC. Others name a dataset:
# columns: [clinic_a/glaucoma/accuracy, clinic_a/glaucoma/AUC, clinic_a/masks/disc/IoU, clinic_a/masks/cup/IoU]
variants:
  - {name: VGG, configs: [methods/vgg]}
  - {name: Inception v3, configs: [methods/inception_v3]}
  - {name: ResNet-50, configs: [methods/resnet50]}
  - {name: FixMatch, configs: [methods/fixmatch]}
  - {name: CCT, configs: [methods/cct]}
  - {name: UPS, configs: [methods/ups]}
  - {name: GCNet}
