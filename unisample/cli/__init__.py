"""The command `unisample`."""
