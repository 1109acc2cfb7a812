"""Every Python process runs this first in tox's test environments, which have it on the path."""

import gc

# Importing a framework sets off full collections that find nothing, for a tenth of its time.
# Young garbage is collected as often as ever.
gc.set_threshold(*gc.get_threshold()[:2], 1000)
