# The starter's training data: openly licensed sets only. Each folder holds images/ and a labels.csv with these columns.
# The licences are as third parties' notes and catalogues give them.
tasks:
  macular_oedema:
    title: Diabetic macular oedema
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
    labels: {diabetic_retinopathy: diabetic_retinopathy, good_quality: good_quality}
  - name: idrid
    images: idrid/images
    table: idrid/labels.csv
    licence: CC BY 4.0
    labels:
      diabetic_retinopathy: diabetic_retinopathy
      # Risk 2 is hard exudates within one disc diameter of the macula's centre.
      macular_oedema: {column: macular_edema_risk, values: {0: 0, 1: 0, 2: 1}}
