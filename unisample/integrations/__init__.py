"""What unisample has to know of each trainer, in one file or folder for each.

The torch adapter reaches them only through `mixins.py`, which imports no trainer.
"""
