# Published figures are from Zheng and Liu, BMVC 2025, in percent.
title: Table 1. Partially supervised methods
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns: [meta/mF, meta/mQWK, unseen/mF, unseen/mQWK, odir/mF, odir/mQWK]
variants:
  - name: Fully supervised
    datasets: datasets/odir.yaml
    configs: [methods/multiheads]
    published: [null, null, null, null, 69.8 ± 0.2, 52.6 ± 0.7]
  - name: MultiNets
    configs: [methods/multinets]
    published: [82.7 ± 0.7, 73.0 ± 1.4, 62.4 ± 1.2, 44.8 ± 2.3, 56.4 ± 1.4, 26.1 ± 2.1]
  - name: MultiHeads
    configs: [methods/multiheads]
    published: [83.6 ± 0.7, 75.0 ± 1.3, 62.4 ± 1.5, 44.2 ± 2.0, 56.7 ± 0.6, 27.7 ± 0.4]
  - name: SST
    configs: [methods/sst]
    published: [83.4 ± 1.4, 74.7 ± 2.8, 63.2 ± 0.9, 46.7 ± 1.8, 55.6 ± 1.7, 26.2 ± 2.5]
  - name: SARB
    configs: [methods/sarb]
    published: [84.0 ± 0.9, 75.7 ± 1.8, 60.5 ± 1.0, 40.3 ± 1.2, 61.4 ± 0.9, 33.8 ± 1.6]
  - name: BoostLU
    configs: [methods/boostlu]
    published: [80.3 ± 0.5, 69.5 ± 1.1, 44.5 ± 0.8, 18.0 ± 0.6, 50.6 ± 1.0, 17.5 ± 2.1]
  - name: HST
    configs: [methods/hst]
    published: [83.4 ± 0.4, 74.7 ± 0.8, 62.3 ± 1.7, 44.8 ± 3.8, 56.0 ± 0.8, 27.5 ± 0.8]
  - name: CALDNR
    configs: [methods/caldnr]
    published: [82.0 ± 1.1, 72.8 ± 2.2, 47.6 ± 3.1, 19.0 ± 6.7, 52.1 ± 0.6, 19.1 ± 0.8]
  - name: PSScreen
    published: [84.2 ± 0.3, 76.8 ± 0.8, 65.9 ± 0.1, 50.9 ± 0.1, 64.1 ± 1.0, 39.8 ± 1.3]
