# `sckpt install` compiles with the same flags, which it reads from the file `flags`.
LIBRARY ?= /usr/local/lib/checkpoint-pool
OUT ?= checkpoint_pool.so

$(OUT): checkpoint_pool.c flags
	$(CC) @flags -Werror -DLIBRARY='"$(LIBRARY)"' $(CFLAGS) -o $@ $<
