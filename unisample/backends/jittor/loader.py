from unisample.backends.jittor.adapter import Loader as Loader  # SHIM
