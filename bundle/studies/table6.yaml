# Published figures are from Zheng and Liu, BMVC 2025, in percent.
title: Table 6. QWK for each disease, on the meta group
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns:
  - kaggle_cataract/normal/QWK
  - ddr/diabetic_retinopathy/QWK
  - refuge/glaucoma/QWK
  - kaggle_cataract/glaucoma/QWK
  - kaggle_cataract/cataract/QWK
  - adam/amd/QWK
  - hrdc/hypertensive_retinopathy/QWK
  - palm/pathologic_myopia/QWK
  - meta/mQWK
variants:
  - name: MultiNets
    configs: [methods/multinets]
    published: [56.5 ± 2.6, 88.1 ± 0.1, 51.4 ± 2.6, 79.0 ± 4.0, 76.0 ± 4.1, 70.5 ± 3.5, 61.2 ± 7.4, 93.5 ± 0.9, 73.0 ± 1.4]
  - name: MultiHeads
    configs: [methods/multiheads]
    published: [73.6 ± 1.6, 87.8 ± 0.8, 54.5 ± 2.8, 71.0 ± 0.7, 77.5 ± 6.5, 68.7 ± 2.5, 62.3 ± 3.5, 92.6 ± 0.3, 75.0 ± 1.3]
  - name: SST
    configs: [methods/sst]
    published: [75.2 ± 1.6, 88.4 ± 0.2, 47.6 ± 2.1, 74.6 ± 3.1, 84.7 ± 5.5, 67.5 ± 4.2, 55.2 ± 6.8, 90.4 ± 1.3, 74.7 ± 2.8]
  - name: SARB
    configs: [methods/sarb]
    published: [72.5 ± 6.7, 87.3 ± 0.9, 54.0 ± 4.7, 77.1 ± 1.5, 80.0 ± 1.8, 71.7 ± 1.7, 62.7 ± 4.3, 92.0 ± 0.9, 75.7 ± 1.8]
  - name: BoostLU
    configs: [methods/boostlu]
    published: [60.8 ± 8.2, 84.0 ± 2.2, 46.1 ± 3.6, 71.7 ± 6.0, 80.1 ± 4.0, 54.7 ± 4.1, 57.6 ± 3.0, 91.8 ± 0.8, 69.5 ± 1.1]
  - name: HST
    configs: [methods/hst]
    published: [74.1 ± 0.9, 88.8 ± 0.1, 45.0 ± 4.5, 78.0 ± 6.2, 85.3 ± 3.5, 62.5 ± 4.3, 59.3 ± 1.8, 91.3 ± 1.0, 74.7 ± 0.8]
  - name: CALDNR
    configs: [methods/caldnr]
    published: [65.3 ± 5.9, 87.0 ± 0.8, 50.0 ± 7.3, 77.2 ± 3.2, 86.3 ± 3.1, 52.4 ± 13.2, 63.7 ± 7.5, 91.5 ± 0.5, 72.8 ± 2.2]
  - name: PSScreen
    published: [73.0 ± 3.4, 87.4 ± 0.2, 55.4 ± 3.0, 78.1 ± 6.2, 78.3 ± 4.7, 69.1 ± 2.7, 70.1 ± 3.0, 93.0 ± 0.9, 76.8 ± 0.8]
