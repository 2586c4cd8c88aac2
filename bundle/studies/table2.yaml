# Published figures are from Zheng and Liu, BMVC 2025, in percent.
title: Table 2. The loss terms
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns: [meta/mF, meta/mQWK, unseen/mF, unseen/mQWK, odir/mF, odir/mQWK]
variants:
  - name: Classification only
    settings: {feature_distillation_weight: 0, self_distillation_weight: 0, pseudo_label_weight: 0}
    published: [83.5 ± 0.2, 75.0 ± 0.4, 63.0 ± 0.8, 45.4 ± 1.3, 57.0 ± 0.6, 28.0 ± 1.0]
  - name: With feature distillation
    settings: {self_distillation_weight: 0, pseudo_label_weight: 0}
    published: [83.4 ± 0.7, 75.3 ± 0.2, 63.4 ± 0.1, 46.7 ± 0.9, 58.0 ± 0.4, 29.6 ± 0.5]
  - name: With self-distillation
    settings: {feature_distillation_weight: 0, pseudo_label_weight: 0}
    published: [83.4 ± 0.2, 75.8 ± 0.4, 64.0 ± 0.3, 47.5 ± 0.7, 57.5 ± 1.0, 28.7 ± 1.5]
  - name: With pseudo-labels
    settings: {feature_distillation_weight: 0, self_distillation_weight: 0}
    published: [83.3 ± 0.7, 75.5 ± 1.1, 61.8 ± 1.1, 44.1 ± 2.1, 61.7 ± 0.9, 34.8 ± 1.6]
  - name: With self-distillation and pseudo-labels
    settings: {feature_distillation_weight: 0}
    published: [83.8 ± 0.2, 76.4 ± 0.6, 65.2 ± 0.3, 49.5 ± 0.7, 63.5 ± 0.8, 38.0 ± 1.5]
  - name: All terms
    published: [84.2 ± 0.3, 76.8 ± 0.8, 65.9 ± 0.1, 50.9 ± 0.1, 64.1 ± 1.0, 39.8 ± 1.3]
