from unisample.order.indexing import spans as spans  # SHIM
from unisample.order.indexing import starts_of as starts_of  # SHIM
