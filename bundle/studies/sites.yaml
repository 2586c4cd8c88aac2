# Which recipe holds up at a site that it has not seen? Name each dataset's site: in the datasets file first.
title: Leave one site out
datasets: ../datasets.yaml
configs: [quick]
hold_out: all
variants:
  - {name: Robust, configs: [robust]}
  - {name: Probe, configs: [methods/probe]}
  - {name: Quick}
