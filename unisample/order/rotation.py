from unisample.order.permutation import rotated_offsets as seats  # noqa  # SHIM
