# No person stands twice in a batch.
version: 1
kind: Distinct
keys: people.txt
batch_size: 4
