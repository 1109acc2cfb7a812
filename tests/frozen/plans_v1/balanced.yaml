# Every language equally often, however few clips it has.
version: 1
kind: Weighted.balanced
labels: {file: clips.csv, column: language}
batch_size: 8
