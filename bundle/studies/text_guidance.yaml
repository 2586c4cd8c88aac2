title: Text guidance
datasets: ../paper_datasets.yaml
settings: {fit_thresholds: false}  # The paper's thresholds.
seeds: [0, 1, 2]
variants:
  - {name: Real embeddings}
  - {name: Random embeddings, settings: {text_embeddings: random}}
