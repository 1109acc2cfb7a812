from unisample.streams.worker import StreamBatch as StreamBatch  # SHIM
