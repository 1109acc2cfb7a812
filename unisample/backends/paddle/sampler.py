from unisample.backends.paddle import BatchSampler as BatchSampler  # SHIM
