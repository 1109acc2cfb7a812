from unisample.streams.stream import is_factory as is_factory  # SHIM
