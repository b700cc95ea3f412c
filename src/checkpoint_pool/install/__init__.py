"""`sckpt install` and `sckpt uninstall`: what each role places on a host, and how it is taken away."""
