"""The storage server: LVM, nvmet, the catalogue, checksums and retention."""
