"""`sckpt doctor`: finds what is wrong with a cluster, and measures a volume."""
