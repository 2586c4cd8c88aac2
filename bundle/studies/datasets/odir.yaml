# For the fully supervised upper bound: ODIR's training set, with the off-site set as the test split.
datasets:
  - {name: odir, layout: odir, root: ~/data/OIA-ODIR, group: odir}
