"""`sckpt install`: what each role places on a host."""
