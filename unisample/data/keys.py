from unisample.data.labels import number_keys as number_keys  # SHIM
