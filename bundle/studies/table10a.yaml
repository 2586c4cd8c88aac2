# Published figures are from Zheng and Liu, BMVC 2025, in percent.
title: Table 10a. Loss weights
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns: [meta/mF, unseen/mF, odir/mF]
variants:
  - name: PSScreen
    published: [84.2 ± 0.3, 65.9 ± 0.1, 64.1 ± 1.0]
  - name: Feature distillation 0.1
    settings: {feature_distillation_weight: 0.1}
    published: [83.2 ± 0.2, 65.4 ± 0.1, 63.6 ± 0.5]
  - name: Feature distillation 0.025
    settings: {feature_distillation_weight: 0.025}
    published: [84.1 ± 0.1, 65.7 ± 0.4, 63.9 ± 0.5]
  - name: Self-distillation 0.5
    settings: {self_distillation_weight: 0.5}
    published: [83.2 ± 0.1, 65.2 ± 0.2, 63.4 ± 0.4]
  - name: Self-distillation 2.0
    settings: {self_distillation_weight: 2.0}
    published: [82.9 ± 0.2, 64.5 ± 0.8, 63.6 ± 0.2]
  - name: Pseudo-labels 0.4
    settings: {pseudo_label_weight: 0.4}
    published: [84.1 ± 0.5, 64.7 ± 0.6, 63.9 ± 0.4]
  - name: Pseudo-labels 0.8
    settings: {pseudo_label_weight: 0.8}
    published: [84.2 ± 0.3, 65.4 ± 0.9, 63.2 ± 0.1]
