"""Files as people save them: text, YAML, and the plans written in them."""
