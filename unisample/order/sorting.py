from unisample.order.indexing import stable_order as stable_order  # SHIM
