# Each batch has one image size, the same on both ranks.
version: 1
kind: MultiScale
size: 10_000
scales: [224, 160, [320, 256]]
batch_size: 64
run_length: 2
