# Published figures are from Zheng and Liu, BMVC 2025, in percent.
title: Table 9. QWK for each disease, on ODIR
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns:
  - odir/normal/QWK
  - odir/diabetic_retinopathy/QWK
  - odir/glaucoma/QWK
  - odir/cataract/QWK
  - odir/amd/QWK
  - odir/hypertensive_retinopathy/QWK
  - odir/pathologic_myopia/QWK
  - odir/mQWK
variants:
  - name: Fully supervised
    datasets: datasets/odir.yaml
    configs: [methods/multiheads]
    published: [41.6 ± 0.4, 53.6 ± 3.1, 33.8 ± 1.7, 83.5 ± 1.5, 60.5 ± 2.8, 19.2 ± 0.8, 75.6 ± 2.3, 52.6 ± 0.7]
  - name: MultiNets
    configs: [methods/multinets]
    published: [19.2 ± 4.4, 29.7 ± 1.6, 24.8 ± 2.2, 35.4 ± 3.2, 22.9 ± 8.3, 3.9 ± 2.5, 46.6 ± 2.5, 26.1 ± 2.1]
  - name: MultiHeads
    configs: [methods/multiheads]
    published: [17.9 ± 1.9, 34.0 ± 2.5, 26.9 ± 4.1, 36.5 ± 1.3, 18.8 ± 3.6, 3.2 ± 1.7, 56.8 ± 3.6, 27.7 ± 0.4]
  - name: SST
    configs: [methods/sst]
    published: [28.9 ± 4.3, 32.3 ± 1.0, 21.7 ± 1.5, 43.3 ± 6.8, 14.0 ± 1.8, 0.3 ± 1.1, 42.8 ± 7.5, 26.2 ± 2.5]
  - name: SARB
    configs: [methods/sarb]
    published: [24.3 ± 3.6, 31.9 ± 2.1, 21.0 ± 2.9, 69.3 ± 4.5, 24.5 ± 7.2, 2.6 ± 2.2, 62.9 ± 1.8, 33.8 ± 1.6]
  - name: BoostLU
    configs: [methods/boostlu]
    published: [0.0 ± 0.0, 39.6 ± 7.3, 24.7 ± 1.0, 0.0 ± 0.0, 24.5 ± 10.7, 0.0 ± 0.0, 34.0 ± 6.2, 17.5 ± 2.1]
  - name: HST
    configs: [methods/hst]
    published: [25.4 ± 2.9, 33.1 ± 0.4, 23.9 ± 1.5, 52.7 ± 5.2, 11.8 ± 1.9, 0.6 ± 0.4, 45.3 ± 3.2, 27.5 ± 0.8]
  - name: CALDNR
    configs: [methods/caldnr]
    published: [0.0 ± 0.0, 38.7 ± 3.9, 27.3 ± 6.6, 13.5 ± 20.3, 18.7 ± 7.1, 0.0 ± 0.0, 36.1 ± 3.6, 19.1 ± 0.8]
  - name: PSScreen
    published: [34.6 ± 2.1, 44.8 ± 2.5, 34.0 ± 4.4, 71.9 ± 3.1, 27.6 ± 1.4, 2.3 ± 4.6, 63.4 ± 5.2, 39.8 ± 1.3]
