"""Run on store2, this marks a free block of pool `small` as used, which is what a power cut can leave."""

import mmap
import os
import struct

DEVICE, BLOCK = "/dev/mapper/sckpt--small-pool_tmeta", 4096
LEAKED = 4700
BITMAP_CHECKSUM = 240779


def crc32c(data):
    value = 0xFFFFFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value


def read(number):
    os.preadv(device, [block := mmap.mmap(-1, BLOCK)], number * BLOCK)
    return block


# The status commits what the kernel has yet to write.
os.system("dmsetup status sckpt--small-pool-tpool")
device = os.open(DEVICE, os.O_RDWR | os.O_DIRECT)
index = read(struct.unpack_from("<80xQ", read(0))[0])
[number] = struct.unpack_from("<Q", index, 32 + 8 * struct.unpack_from("<20xI", index)[0])
bitmap = read(number)
bitmap[16 + LEAKED // 4] |= 2
struct.pack_into("<I", bitmap, 0, crc32c(bitmap[4:]) ^ BITMAP_CHECKSUM)
os.pwrite(device, bitmap, number * BLOCK)
