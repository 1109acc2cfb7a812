"""Turning batches of indices into batches of samples, in this process or in workers."""
