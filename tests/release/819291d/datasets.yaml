datasets:
- name: north
  images: data/north/photos
  table: data/north/labels.csv
  patient: patient
  labels:
    normal: normal
    glaucoma: glaucoma
    cataract: cataract
  masks:
    folder: data/masks
    values:
      0: background
      1: rim
      2: cup
- name: east
  images: data/east/photos
  table: data/east/labels.csv
  patient: patient
  labels:
    amd: amd
    glaucoma: glaucoma
- name: south
  images: data/south/photos
  table: data/south/labels.csv
  patient: patient
  labels:
    diabetic_retinopathy: diabetic_retinopathy
    amd: amd
    normal: normal
- name: new_clinic
  images: data/new_clinic/photos
  table: data/new_clinic/labels.csv
  patient: patient
  labels:
    normal: normal
    glaucoma: glaucoma
    cataract: cataract
    amd: amd
    diabetic_retinopathy: diabetic_retinopathy
  split: test
  group: unseen
  subgroups: eye
