"""Files on a disk, a mount or an object store, for both the model store and the lake."""
