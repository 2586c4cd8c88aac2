# All eight methods on your own data, at half the quick recipe's steps. Under an hour on two cores.
title: Methods, at half the quick recipe
datasets: ../datasets.yaml
configs: [quick]
settings: {epochs: 4, warmup_epochs: 2, fit_thresholds: false}
seeds: [0]
variants:
  - {name: PSScreen}
  - {name: MultiNets, configs: [methods/multinets]}
  - {name: MultiHeads, configs: [methods/multiheads]}
  - {name: SST, configs: [methods/sst]}
  - {name: SARB, configs: [methods/sarb]}
  - {name: BoostLU, configs: [methods/boostlu]}
  - {name: HST, configs: [methods/hst]}
  - {name: CALDNR, configs: [methods/caldnr]}
