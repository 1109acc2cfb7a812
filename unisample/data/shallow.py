from unisample.data.views import shallow_copy as shallow_copy  # SHIM
