# Published figures are from Zheng and Liu, BMVC 2025, in percent.
title: Table 11. The pseudo-label threshold
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns: [meta/mF, meta/mQWK, unseen/mF, unseen/mQWK, odir/mF, odir/mQWK]
variants:
  - name: Threshold 0.99
    settings: {pseudo_label_threshold: 0.99}
    published: [83.9 ± 0.2, 76.1 ± 0.4, 64.7 ± 0.3, 49.4 ± 0.5, 62.9 ± 0.3, 38.7 ± 0.6]
  - name: Threshold 0.95
    settings: {pseudo_label_threshold: 0.95}
    published: [84.2 ± 0.3, 76.8 ± 0.8, 65.9 ± 0.1, 50.9 ± 0.1, 64.1 ± 1.0, 39.8 ± 1.3]
  - name: Threshold 0.9
    settings: {pseudo_label_threshold: 0.9}
    published: [84.0 ± 0.3, 76.6 ± 0.5, 65.0 ± 0.3, 50.1 ± 0.5, 63.7 ± 0.2, 39.3 ± 0.3]
  - name: Threshold 0.85
    settings: {pseudo_label_threshold: 0.85}
    published: [83.8 ± 0.1, 76.1 ± 0.1, 64.4 ± 0.2, 48.8 ± 0.4, 63.0 ± 0.8, 38.0 ± 1.2]
