# Three image sets in fixed shares. An epoch is one pass over the photos.
version: 1
kind: Mix
batch_size: 64
seed: 7
sources:
  - name: photos
    size: 120_000
    weight: 70%
    main: true
  - name: sketches
    size: 50_000
    weight: 20%
  - name: café menus
    size: 4_000
    weight: 10%
