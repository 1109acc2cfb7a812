"""The one pool of workers, processes or threads, that every backend's loader runs on."""
