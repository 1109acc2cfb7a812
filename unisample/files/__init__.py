"""Plan files, and the text, YAML, TOML, JSON, CSV and .npy files that they are made of.

`plan.py` builds a plan from the data that `documents.py` reads. An `Entry` is one value of that
data, `scalars.py` reads the numbers in it, and `columns.py` the files with a value for each sample.
"""
