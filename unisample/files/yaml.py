from unisample.files.documents import read_yaml as read_yaml  # SHIM
