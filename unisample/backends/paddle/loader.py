from unisample.backends.paddle import Loader as Loader  # SHIM
