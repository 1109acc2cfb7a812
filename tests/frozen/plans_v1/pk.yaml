# Four people in a batch, with two pictures of each.
version: 1
kind: PK
labels: people.txt
p: 4
k: 2
