# One entry per folder of photos. Paths are relative to this file. Check it with: psscreen check datasets.yaml
#
# Default tasks: normal, glaucoma, cataract, amd, hypertensive_retinopathy, pathologic_myopia,
# and diabetic_retinopathy (grades 0 to 4).
datasets:
  - name: clinic_a
    images: clinic_a/photos        # searched recursively
    table: clinic_a/labels.csv     # CSV, TSV, xlsx or xls
    image: image                   # the column of file names
    patient: patient               # optional; a patient's photos stay in one split
    labels:                        # task: column. A cell is 1/0, yes/no or a grade; empty is unknown
      glaucoma: glaucoma
      # normal: {column: Disease_Risk, values: {0: 1, 1: 0}}
      # diabetic_retinopathy: {column: Grade, values: {NPDR: [1, 2, 3], PDR: 4, 5: unknown}}
      # cataract: {column: Diagnoses, terms: [cataract, nuclear sclerosis]}
    # split: Split                 # a column; or train, valid or test; default 70/15/15
    # site: clinic_a               # datasets of one site are held out together by studies/sites.yaml
    # subgroups: [Sex, Camera]     # columns to break the evaluation down by
    # licence: CC BY 4.0           # for the model card

  # Folders as labels, no table, held out as a site that the model has never seen:
  # - name: clinic_b
  #   images: clinic_b
  #   from_name: '(?P<id>\d+)_'    # named groups become columns
  #   patient: id
  #   labels:
  #     glaucoma: {column: folder, values: {glaucoma: 1, healthy: 0}}
  #   split: test
  #   group: unseen                # test results are averaged under this name; default meta

  # A public dataset as downloaded:
  # - {name: aptos, layout: aptos, root: ~/data/aptos2019, split: test, group: unseen}

# Your own tasks:
# tasks:
#   dme: {descriptions: [macular oedema], grades: 4, absent_when_normal: true}
