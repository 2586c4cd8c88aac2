# The experiment of the PSScreen paper. Fill in each root: the folder that the download was unpacked to.
#
# The authors split DDR, Kaggle-CAT and HRDC themselves. Their tables are in a clone of github.com/boyiZheng99/PSScreen.
# Without this line, DDR keeps its official split, the other two get the default one, and a study says so.
split_tables: ~/PSScreen/retinal_datasets/labels

datasets:
  - {name: ddr, layout: ddr, root: ~/data/DDR-dataset, quota: 3}
  - {name: adam, layout: adam, root: ~/data/ADAM, quota: 3}
  - {name: hrdc, layout: hrdc, root: ~/data/HRDC, quota: 3}
  - {name: refuge, layout: refuge, root: ~/data/REFUGE2, quota: 3}
  - {name: kaggle_cataract, layout: kaggle_cataract, root: ~/data/cataractdataset, quota: 2}
  - {name: palm, layout: palm, root: ~/data/PALM, quota: 2}

  - {name: aptos, layout: aptos, root: ~/data/aptos2019, split: test, group: unseen}
  - {name: origa, layout: origa, root: ~/data/ORIGA, split: test, group: unseen}
  - {name: hpmi, layout: hpmi, root: ~/data/HPMI, split: test, group: unseen}
  - {name: rfmid, layout: rfmid, root: ~/data/RFMiD, subset: test, group: unseen}

  - {name: odir, layout: odir, root: ~/data/OIA-ODIR, subset: test, group: odir}
