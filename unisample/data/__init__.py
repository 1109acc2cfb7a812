"""What is done to a dataset before a plan draws from it.

views         `Concat` and `Subset`, and bulk reads through them
packed        `Packed`: samples of tokens, joined into rows
split         `split_dataset`
labels        labels and keys, turned into numbers
torch_draws   the numbers that a `torch.Generator` gives, without torch
arrow         quick reads of Hugging Face's datasets
"""
