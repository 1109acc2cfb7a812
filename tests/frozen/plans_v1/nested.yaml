# A quarter of every batch is two people with two pictures each; the rest is unlabelled.
version: 1
kind: Mix
batch_size: 16
sources:
  - name: people
    weight: 25%
    main: true
    plan: {kind: PK, labels: people.txt, p: 2, k: 2}
  - name: crowds
    size: 500
    weight: 75%
