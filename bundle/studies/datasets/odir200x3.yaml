datasets:
  - name: odir200x3
    layout: odir200x3
    root: ~/data/OIA-ODIR
    table: ~/PSScreen/retinal_datasets/labels/test/ODIR200x3_testset.csv
    group: odir200x3
