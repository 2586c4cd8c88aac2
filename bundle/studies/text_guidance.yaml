title: Text guidance
datasets: ../paper_datasets.yaml
seeds: [0, 1, 2]
variants:
  - {name: Real embeddings}
  - {name: Random embeddings, settings: {text_embeddings: random}}
