# Published figures are from Zheng and Liu, BMVC 2025, in percent. PSScreen's deviations were not legible in its text.
title: Table 8. F for each disease, on ODIR
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
columns:
  - odir/normal/F
  - odir/diabetic_retinopathy/F
  - odir/glaucoma/F
  - odir/cataract/F
  - odir/amd/F
  - odir/hypertensive_retinopathy/F
  - odir/pathologic_myopia/F
  - odir/mF
variants:
  - name: Fully supervised
    datasets: datasets/odir.yaml
    configs: [methods/multiheads]
    published: [70.8 ± 0.2, 32.1 ± 1.7, 66.8 ± 0.9, 91.8 ± 0.8, 80.2 ± 1.4, 58.8 ± 1.1, 87.8 ± 1.2, 69.8 ± 0.2]
  - name: MultiNets
    configs: [methods/multinets]
    published: [59.3 ± 2.6, 28.7 ± 0.7, 60.8 ± 1.7, 66.2 ± 1.9, 59.2 ± 5.7, 47.7 ± 2.9, 72.7 ± 1.4, 56.4 ± 1.4]
  - name: MultiHeads
    configs: [methods/multiheads]
    published: [53.9 ± 1.1, 29.7 ± 1.3, 62.8 ± 2.4, 67.3 ± 0.5, 57.4 ± 2.4, 47.7 ± 1.1, 78.2 ± 1.9, 56.7 ± 0.6]
  - name: SST
    configs: [methods/sst]
    published: [62.8 ± 3.2, 29.1 ± 1.6, 58.7 ± 1.0, 70.9 ± 3.9, 53.0 ± 1.1, 44.1 ± 1.5, 70.6 ± 4.2, 55.6 ± 1.7]
  - name: SARB
    configs: [methods/sarb]
    published: [60.8 ± 2.2, 31.7 ± 2.3, 59.1 ± 1.9, 84.6 ± 2.2, 61.2 ± 4.2, 51.0 ± 1.3, 81.3 ± 0.9, 61.4 ± 0.9]
  - name: BoostLU
    configs: [methods/boostlu]
    published: [36.1 ± 0.0, 29.6 ± 2.8, 63.5 ± 3.4, 48.8 ± 0.0, 61.7 ± 5.5, 49.0 ± 0.0, 66.8 ± 3.1, 50.6 ± 1.0]
  - name: HST
    configs: [methods/hst]
    published: [60.9 ± 2.4, 29.0 ± 1.9, 60.4 ± 1.2, 76.0 ± 2.8, 50.4 ± 2.0, 43.2 ± 1.7, 71.9 ± 1.7, 56.0 ± 0.8]
  - name: CALDNR
    configs: [methods/caldnr]
    published: [36.1 ± 0.0, 33.5 ± 3.1, 63.5 ± 3.4, 55.9 ± 10.6, 58.9 ± 3.7, 49.3 ± 0.0, 67.9 ± 1.8, 52.1 ± 0.6]
  - name: PSScreen
    published: [66.8, 33.1, 66.9, 85.9, 63.0, 51.1, 81.6, 64.1]
