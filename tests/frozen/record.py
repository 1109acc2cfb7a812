"""Files of released facts, with one entry a line."""

import json


def add_entries(path, entries):
    """Write the entries that the file lacks. One that it has is never changed."""
    kept = json.loads(path.read_text()) if path.exists() else {}
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in (entries | kept).items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
