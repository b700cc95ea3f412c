"""The files inside a checkpoint: their checksums, their formats, and the two ends of `get`."""
