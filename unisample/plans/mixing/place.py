from unisample.plans.mixing.passes import PassProgress as Place  # noqa  # SHIM
