from unisample.data.views import Subset as Subset  # SHIM
