# Published figures are from Zheng and Liu, BMVC 2025, in percent. The two means are Table 1's.
# null marks a figure that was not legible in the paper's text.
title: Table 7. Each disease, on the unseen group
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns:
  - rfmid/normal/F
  - rfmid/normal/QWK
  - aptos/diabetic_retinopathy/F
  - aptos/diabetic_retinopathy/QWK
  - origa/glaucoma/F
  - origa/glaucoma/QWK
  - rfmid/amd/F
  - rfmid/amd/QWK
  - hpmi/pathologic_myopia/F
  - hpmi/pathologic_myopia/QWK
  - unseen/mF
  - unseen/mQWK
variants:
  - name: MultiNets
    configs: [methods/multinets]
    published: [68.1 ± 2.3, 36.7 ± 4.2, 41.3 ± 2.2, 70.2 ± 5.8, 71.3 ± 0.7, 42.8 ± 1.5, 48.3 ± 2.4, 7.3 ± 1.1, 83.1 ± 1.1, 66.8 ± 2.1, 62.4 ± 1.2, 44.8 ± 2.3]
  - name: MultiHeads
    configs: [methods/multiheads]
    published: [67.4 ± 4.1, 36.3 ± 7.5, 44.7 ± 2.7, 77.7 ± 4.7, 67.9 ± 1.8, 36.7 ± 3.0, null, 9.9 ± 2.1, null, null, 62.4 ± 1.5, 44.2 ± 2.0]
  - name: SST
    configs: [methods/sst]
    published: [76.8 ± 4.2, 53.6 ± 8.5, 42.0 ± 0.5, 74.9 ± 2.1, 63.9 ± 1.6, 29.0 ± 2.7, 52.1 ± 1.3, 12.4 ± 2.6, 81.3 ± 1.0, 63.5 ± 1.1, 63.2 ± 0.9, 46.7 ± 1.8]
  - name: SARB
    configs: [methods/sarb]
    published: [63.4 ± 4.3, 28.2 ± 7.4, 41.7 ± 0.8, 70.8 ± 3.3, 65.8 ± 0.7, null, 57.4 ± 3.3, 18.9 ± 2.8, null, null, 60.5 ± 1.0, 40.3 ± 1.2]
  - name: BoostLU
    configs: [methods/boostlu]
    published: [46.0 ± 1.2, 1.2 ± 1.5, 37.3 ± 1.2, 58.1 ± 2.9, 52.8 ± 1.9, 13.7 ± 2.7, 53.9 ± 1.8, 10.3 ± 3.5, 32.6 ± 3.8, 7.2 ± 1.2, 44.5 ± 0.8, 18.0 ± 0.6]
  - name: HST
    configs: [methods/hst]
    published: [74.6 ± 5.9, 48.4 ± 11.5, 42.9 ± 2.3, 74.0 ± 5.9, 64.7 ± 2.0, 29.7 ± 3.8, 50.9 ± 0.7, null, 78.8 ± 1.8, 59.0 ± 3.2, 62.3 ± 1.7, 44.8 ± 3.8]
  - name: CALDNR
    configs: [methods/caldnr]
    published: [55.8 ± 4.4, 14.9 ± 9.7, 32.1 ± 6.3, 42.1 ± 18.5, 58.8 ± 1.1, 22.3 ± 1.7, 50.6 ± 3.2, 3.3 ± 5.7, 41.0 ± 3.7, 12.5 ± 6.2, 47.6 ± 3.1, 19.0 ± 6.7]
  - name: PSScreen
    published: [80.2 ± 1.4, 60.5 ± 2.5, 46.7 ± 0.6, 84.5 ± 0.9, 68.0 ± 1.2, 36.9 ± 2.2, 59.1 ± 2.6, 19.6 ± 4.6, 75.4 ± 0.8, 53.1 ± 1.3, 65.9 ± 0.1, 50.9 ± 0.1]
