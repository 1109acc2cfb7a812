"""What is done to a dataset before a plan draws from it.

views         `Concat` and `Subset`, and bulk reads through them
packed        `Packed`: samples of tokens, joined into `rows`; `packing_cache` keeps its tables
windows       `Windows`: long arrays of tokens, cut into such rows
mapped        sending an array that lies in a file by that file's name
left_out      samples that are excluded, or that fail inside a row
split         `split_dataset`
labels        labels and keys, turned into numbers
torch_draws   the numbers that a `torch.Generator` gives, without torch
arrow         quick reads of Hugging Face's datasets
"""
