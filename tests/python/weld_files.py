"""Takes engine files apart and puts them together, by docs/file-format.md alone."""

import json
import struct

import pytest

MAGIC = b"\x89WELD\r\n\x1a"


def unpack(contents):
    """The document, and the list of all sections."""
    magic, version, count, size, _ = struct.unpack_from("<8sIIQQ", contents)
    assert (magic, version, size) == (MAGIC, 1, len(contents))
    table = struct.iter_unpack("<QQQ", contents[32 : 32 + 24 * count])
    sections = [contents[offset : offset + length] for offset, length, _ in table]
    return json.loads(sections[0]), sections


def pack(document, sections, version=1):
    checksum = pytest.importorskip("xxhash").xxh3_64_intdigest
    sections = [document if isinstance(document, bytes) else json.dumps(document).encode(), *sections[1:]]
    start, table, body = 32 + 24 * len(sections), b"", b""
    for section in sections:
        body += bytes(-(start + len(body)) % 64)
        table += struct.pack("<QQQ", start + len(body), len(section), checksum(section))
        body += section
    return struct.pack("<8sIIQQ", MAGIC, version, len(sections), start + len(body), checksum(table)) + table + body


def edited(contents, part, change):
    """A file in which `change` has been applied to the document of "file", "recipe" or "build"."""
    document, sections = unpack(contents)
    if part == "file":
        change(document)
    else:
        index = document["recipe"] if part == "recipe" else document["builds"][0]["bytes"]
        inner, inner_sections = unpack(sections[index])
        change(inner)
        sections[index] = pack(inner, inner_sections)
    return pack(document, sections)


def places(value):
    """Each container within a document, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])
