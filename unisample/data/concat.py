from unisample.data.views import Concat as Concat  # SHIM
