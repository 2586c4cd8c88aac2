# The paper's text gives no figures for this chart, only that PSScreen leads FLAIR by 18.7 points.
title: Figure 3. Zero-shot inference on ODIR200x3
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
evaluation: {datasets: datasets/odir200x3.yaml}
columns: [odir200x3/ACA]
variants:
  - {name: CLIP, zero_shot: clip}
  - {name: BiomedCLIP, zero_shot: biomedclip}
  - {name: FLAIR, zero_shot: flair}
  - {name: PSScreen}
