"""Files of Stata, SPSS and SAS, as bytes."""

import io
import struct
import tempfile
from pathlib import Path

import pandas as pd
import pyreadstat

_SAS_MAGIC = bytes(12) + bytes.fromhex("c2ea8160b31411cfbd92080009c7318c181f1011")
_PAGE = 4096


def _by_readstat(write, frame, **options):
    with tempfile.TemporaryDirectory() as folder:
        write(frame, path := Path(folder, "table"), **options)
        return path.read_bytes()


def stata(frame, **options):
    """By pandas, which shares no code with the reader."""
    frame.to_stata(stream := io.BytesIO(), **{"write_index": False, "version": 118} | options)
    return stream.getvalue()


def stata_with_tags(frame, **options):
    return _by_readstat(pyreadstat.write_dta, frame, **options)


def spss(frame, **options):
    return _by_readstat(pyreadstat.write_sav, frame, **options)


def sas_transport(frame, **options):
    return _by_readstat(pyreadstat.write_xport, frame, **options)


def sas(frame, formats=None, rows=None):
    """No library writes .sas7bdat. This is its 32-bit form, whose header may claim other `rows`."""
    texts = {n: not pd.api.types.is_numeric_dtype(frame[n]) for n in frame}
    columns = {n: [_sas_cell(cell, texts[n]) for cell in frame[n]] for n in frame}
    widths = {n: max([8, *map(len, cells)]) for n, cells in columns.items()}
    width = sum(widths.values())
    records = [
        b"".join(cell.ljust(size) for cell, size in zip(row, widths.values(), strict=True))
        for row in zip(*columns.values(), strict=True)
    ]
    count = len(frame) if rows is None else rows
    pages = [_sas_description(widths, texts, formats or {}, count)]
    for at in range(0, len(records), each := (_PAGE - 24) // width):
        part = records[at : at + each]
        pages.append(struct.pack("<16xHH4x", 0x100, len(part)) + b"".join(part))
    header = bytearray(_SAS_MAGIC.ljust(1024, b"\0"))
    header[32:40], header[70], header[84:92] = b"\x22\0\0\x22\0\x01\x021", 20, b"SAS FILE"
    header[196:224] = struct.pack("<III8x8s", 1024, _PAGE, len(pages), b"9.0401M0")
    return bytes(header) + b"".join(page.ljust(_PAGE, b"\0") for page in pages)


def _sas_cell(cell, text):
    if text:
        return b"" if pd.isna(cell) else cell.encode()
    return bytes.fromhex("0000000000feffff") if pd.isna(cell) else struct.pack("<d", cell)


def _sas_description(widths, texts, formats, rows):
    words = bytearray(28)

    def stored(word):
        words.extend(word.encode())
        return struct.pack("<HHH", 0, len(words) - len(word.encode()), len(word.encode()))

    def listed(signature, body):
        return struct.pack("<iH6x", signature, len(body) + 8) + body + bytes(8)

    names = b"".join(stored(name) + bytes(2) for name in widths)
    shown = [struct.pack("<i30x", -1026) + stored(formats.get(n, "")) + bytes(12) for n in widths]
    offsets = [sum(list(widths.values())[:at]) for at in range(len(widths))]
    places = b"".join(
        struct.pack("<II2xBx", offset, widths[name], 1 + texts[name])
        for name, offset in zip(widths, offsets, strict=True)
    )
    words += bytes(8)
    words[:2] = struct.pack("<H", len(words) - 8)
    size = struct.pack("<4s16xII8xI", b"\xf7" * 4, sum(widths.values()), rows, len(widths))
    parts = [
        size.ljust(480, b"\0"), struct.pack("<4sI4x", b"\xf6" * 4, len(widths)),
        struct.pack("<i", -3) + words, listed(-1, names), listed(-4, places), *shown,
    ]  # fmt: skip
    start = 24 + 12 * len(parts)
    pointers = b"".join(
        struct.pack("<II4x", start + sum(map(len, parts[:at])), len(part))
        for at, part in enumerate(parts)
    )
    return struct.pack("<18xHH2x", len(parts), len(parts)) + pointers + b"".join(parts)
