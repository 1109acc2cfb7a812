from unisample.plans.weighted import label_names as label_names  # SHIM
