# One entry per folder of photos. Paths are relative to this file. Check it with: psscreen check datasets.yaml
datasets:
  - name: clinic_a
    images: clinic_a/photos        # searched recursively
    table: clinic_a/labels.csv     # CSV, TSV, xlsx or xls
    image: image                   # the column of file names
    # patient: patient             # a patient's photos stay in one split
    labels:                        # task: column. A cell is 1/0, yes/no or a grade; empty is unknown
      glaucoma: glaucoma
    masks:                         # named as their photos, of the same size; any may be missing
      folder: clinic_a/masks
      values: {255: background, 128: rim, 0: cup}
    # boxes: {columns: [left, top, right, bottom]}   # crop to a box from the table, in pixels
    # boxes: {folder: clinic_a/boxes}                # or from YOLO's text files
    # split: Split                 # a column; or train, valid or test; default 70/15/15

  # Chamber angle photos, for configs/aca.json:
  # - name: angles
  #   images: angles/photos
  #   table: angles/labels.csv
  #   labels: {scheie: grade}
  #   masks: {folder: angles/masks, values: {0: background, 1: sl, 2: tm, 3: ss, 4: cbb}}
  #   boxes: {folder: angles/boxes}

# Your own tasks:
# tasks:
#   scheie: {grades: 5}
