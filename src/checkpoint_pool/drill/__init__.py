"""`sckpt drill`: proves recovery on a live cluster, with jobs of its own."""
