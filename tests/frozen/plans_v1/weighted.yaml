# Each clip in proportion to its quality.
version: 1
kind: Weighted
weights: {file: clips.csv, column: quality}
batch_size: 8
num_samples: 64
