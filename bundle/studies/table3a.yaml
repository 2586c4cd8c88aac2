# Published figures are from Zheng and Liu, BMVC 2025, in percent.
title: Table 3a. Loss weights
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns: [meta/mQWK, unseen/mQWK, odir/mQWK]
variants:
  - name: PSScreen
    published: [76.8 ± 0.8, 50.9 ± 0.1, 39.8 ± 1.3]
  - name: Feature distillation 0.1
    settings: {feature_distillation_weight: 0.1}
    published: [76.1 ± 0.6, 50.1 ± 0.2, 39.4 ± 0.7]
  - name: Feature distillation 0.025
    settings: {feature_distillation_weight: 0.025}
    published: [76.7 ± 0.1, 49.4 ± 0.6, 39.7 ± 1.0]
  - name: Self-distillation 0.5
    settings: {self_distillation_weight: 0.5}
    published: [76.2 ± 0.3, 50.0 ± 0.6, 38.6 ± 0.9]
  - name: Self-distillation 2.0
    settings: {self_distillation_weight: 2.0}
    published: [75.9 ± 0.4, 48.2 ± 1.3, 38.7 ± 0.5]
  - name: Pseudo-labels 0.4
    settings: {pseudo_label_weight: 0.4}
    published: [76.5 ± 1.3, 48.7 ± 1.2, 38.9 ± 1.0]
  - name: Pseudo-labels 0.8
    settings: {pseudo_label_weight: 0.8}
    published: [76.6 ± 0.5, 50.5 ± 1.4, 38.8 ± 0.4]
