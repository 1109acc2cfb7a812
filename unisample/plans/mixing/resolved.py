from unisample.plans.mixing.passes import ResolvedSource as ResolvedSource  # SHIM
