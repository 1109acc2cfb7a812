from unisample.backends.torch.loader import BatchSampler as BatchSampler  # SHIM
