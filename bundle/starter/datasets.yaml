# The starter's training data: openly licensed sets only. Each folder holds images/ and a labels.csv with these columns.
# The licences are as third parties' notes and catalogues give them.
tasks:
  glaucoma:
    title: Suspected glaucoma
  diabetic_retinopathy:
    # The data has too few vein occlusions and the like to tell them from DR.
    title: Diabetic or similar retinopathy
  macular_oedema:
    title: Exudates near the macula
    absent_when_normal: true
    descriptions: [hard exudates near the centre of the macula, diabetic macular edema]
  good_quality:
    title: Good photo
    quality: true
    descriptions: [a sharp and evenly lit fundus photograph]
datasets:
  - name: deepdrid
    images: deepdrid/images
    table: deepdrid/labels.csv
    patient: patient
    split: split
    licence: CC BY-SA 4.0
    labels:
      diabetic_retinopathy: diabetic_retinopathy
      good_quality: good_quality
      # Nearly all of RFMiD 2.0's normal eyes come from one camera. So eyes without DR are taken to be healthy too.
      other_disease: &healthy_without_dr
        column: diabetic_retinopathy
        values: {0: 0, 1: unknown, 2: unknown, 3: unknown, 4: unknown}
      macular_oedema: *healthy_without_dr
  - name: idrid
    images: idrid/images
    table: idrid/labels.csv
    licence: CC BY 4.0
    labels:
      diabetic_retinopathy: diabetic_retinopathy
      other_disease: *healthy_without_dr
      # Risk 2 is hard exudates within one disc diameter of the macula's centre.
      macular_oedema: {column: macular_edema_risk, values: {0: 0, 1: 0, 2: 1}}
  - name: rfmid2
    images: rfmid2/images
    table: rfmid2/labels.csv
    split: split
    licence: CC BY 4.0
    labels:
      diabetic_retinopathy: {column: any_dr, values: {0: 0, 1: [1, 2, 3, 4]}}
      other_disease: {column: normal, values: {0: 1, 1: 0}}
      macular_oedema: {column: normal, values: {0: unknown, 1: 0}}
  - name: hygd
    images: hygd/images
    table: hygd/labels.csv
    patient: patient
    split: split
    licence: ODC-By 1.0
    labels: {glaucoma: glaucoma}
  - name: grape
    images: grape/images
    table: grape/labels.csv
    patient: patient
    split: split
    licence: CC BY 4.0
    labels: {glaucoma: glaucoma}
