# Published figures are from Zheng and Liu, BMVC 2025, in percent.
title: Table 5. F for each disease, on the meta group
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns:
  - kaggle_cataract/normal/F
  - ddr/diabetic_retinopathy/F
  - refuge/glaucoma/F
  - kaggle_cataract/glaucoma/F
  - kaggle_cataract/cataract/F
  - adam/amd/F
  - hrdc/hypertensive_retinopathy/F
  - palm/pathologic_myopia/F
  - meta/mF
variants:
  - name: MultiNets
    configs: [methods/multinets]
    published: [78.1 ± 1.2, 67.8 ± 0.9, 75.7 ± 1.3, 89.5 ± 1.0, 88.0 ± 2.0, 85.3 ± 1.7, 80.4 ± 3.7, 96.7 ± 0.4, 82.7 ± 0.7]
  - name: MultiHeads
    configs: [methods/multiheads]
    published: [86.8 ± 0.8, 66.8 ± 1.0, 77.2 ± 1.4, 85.4 ± 0.4, 88.8 ± 3.2, 84.4 ± 1.2, 81.1 ± 1.7, 96.3 ± 0.1, 83.6 ± 0.7]
  - name: SST
    configs: [methods/sst]
    published: [87.6 ± 0.8, 67.1 ± 1.1, 73.6 ± 1.1, 87.3 ± 1.5, 92.3 ± 2.8, 83.7 ± 2.2, 77.6 ± 3.4, 95.2 ± 0.7, 83.4 ± 1.4]
  - name: SARB
    configs: [methods/sarb]
    published: [86.2 ± 3.3, 66.7 ± 1.6, 77.0 ± 2.4, 86.9 ± 0.7, 90.0 ± 0.9, 85.9 ± 0.9, 81.4 ± 2.1, 96.0 ± 1.0, 84.0 ± 0.9]
  - name: BoostLU
    configs: [methods/boostlu]
    published: [80.2 ± 4.2, 62.0 ± 1.3, 72.6 ± 1.8, 85.8 ± 3.1, 90.0 ± 2.0, 76.8 ± 2.3, 78.8 ± 1.5, 95.9 ± 0.4, 80.3 ± 0.5]
  - name: HST
    configs: [methods/hst]
    published: [87.0 ± 0.5, 67.0 ± 0.3, 72.3 ± 2.5, 89.0 ± 3.1, 92.6 ± 1.7, 81.2 ± 2.1, 79.6 ± 1.0, 95.6 ± 1.0, 83.4 ± 0.4]
  - name: CALDNR
    configs: [methods/caldnr]
    published: [82.5 ± 3.1, 63.8 ± 1.3, 74.6 ± 4.0, 88.6 ± 1.6, 93.1 ± 1.5, 75.6 ± 7.3, 81.8 ± 3.8, 95.7 ± 0.2, 82.0 ± 1.1]
  - name: PSScreen
    published: [86.4 ± 1.7, 64.7 ± 1.7, 77.7 ± 1.5, 89.0 ± 3.1, 89.1 ± 2.4, 84.5 ± 1.4, 85.0 ± 1.5, 96.5 ± 0.4, 84.2 ± 0.3]
