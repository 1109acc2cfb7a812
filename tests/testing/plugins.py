"""Registering backends as an installed package does."""


def register(folder, entries):
    """Make `folder` hold a package's metadata, with these entry points."""
    info = folder / "toys-1.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toys\nVersion: 1.2\n")
    lines = [f"{name} = {value}\n" for name, value in entries.items()]
    (info / "entry_points.txt").write_text("".join(["[unisample.backends]\n", *lines]))
