"""Writes the forms of PNG, BMP, JPEG and EXIF that Pillow reads but doesn't write."""

import struct
import zlib

import numpy as np

# Each pass's first row, first column, and steps down and across.
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def packed(row, bits, order):
    if bits >= 8:
        return row.astype(f"{order}u{bits // 8}").tobytes()
    return np.packbits(np.unpackbits(row.astype(np.uint8).reshape(-1, 1), axis=1)[:, -bits:]).tobytes()


def png_of_chunks(width, height, bits, kind, chunks, interlaced=False):
    header = struct.pack(">IIBBBBB", width, height, bits, kind, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in [(b"IHDR", header), *chunks, (b"IEND", b"")]
    )


def png(samples, bits=8, interlaced=False, before=(), after=()):
    """`samples` is height x width x channels. `before` and `after` are chunks around the pixels."""
    height, width, channels = samples.shape
    kind = 3 if b"PLTE" in dict(before) else {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    parts = [samples[y::down, x::across] for y, x, down, across in ADAM7] if interlaced else [samples]
    rows = b"".join(b"\0" + packed(row, bits, ">") for part in parts if part.size for row in part)
    chunks = [*before, (b"IDAT", zlib.compress(rows, 1)), *after]
    return png_of_chunks(width, height, bits, kind, chunks, interlaced)


def bmp(pixels, bits, palette=(), masks=(), core=False, top_down=False):
    """`pixels` is height x width: places in the palette, or words that the masks take apart."""
    height, width = pixels.shape
    rows = [packed(row, bits, "<") for row in (pixels if top_down else pixels[::-1])]
    data = b"".join(row + bytes(-len(row) % 4) for row in rows)
    if core:
        header = struct.pack("<IHHHH", 12, width, height, 1, bits)
    else:
        size = 108 if len(masks) == 4 else 40
        fields = size, width, -height if top_down else height, 1, bits, 3 * bool(masks), len(palette), *masks
        header = struct.pack(f"<IiiHHI12xI4x{len(masks)}I", *fields).ljust(size, b"\0")
    header += b"".join(bytes(colour[::-1]) + bytes(not core) for colour in palette)
    return b"BM" + struct.pack("<I4xI", 14 + len(header) + len(data), 14 + len(header)) + header + data


def exif(orientation, thumbnail=None, order=">"):
    """A TIFF header and two directories: the picture's and its thumbnail's. None leaves the tag out."""

    def directory(value, following):
        return struct.pack(f"{order}HHHIH2xI", 1, 0x112 if value else 0x128, 3, 1, value or 2, following)

    start = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8)
    return start + directory(orientation, 26) + directory(thumbnail, 0)


def with_segments(jpeg, *segments):
    """Each is a marker and its data. They go first."""
    added = b"".join(struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in segments)
    return jpeg[:2] + added + jpeg[2:]


def without_huffman_tables(jpeg):
    """As a Motion-JPEG frame is."""
    while (start := jpeg.find(b"\xff\xc4", 0, jpeg.index(b"\xff\xda"))) >= 0:
        jpeg = jpeg[:start] + jpeg[start + 2 + int.from_bytes(jpeg[start + 2 : start + 4], "big") :]
    return jpeg
