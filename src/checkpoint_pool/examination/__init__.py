"""How each service examines its own host for `sckpt doctor`."""
