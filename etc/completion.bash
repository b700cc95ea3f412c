eval "$(_SCKPT_COMPLETE=bash_source sckpt)"
