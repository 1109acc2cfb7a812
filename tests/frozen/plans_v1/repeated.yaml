# Repeated augmentation: three copies of each drawn sample.
version: 1
kind: Repeated
size: 50_000
batch_size: 128
repeats: 3
