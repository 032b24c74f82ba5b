"""How JSON text is stored: as a Zstandard frame, whose checksum reveals damage.

The first release stored short commits as plain JSON, which is told from a frame by its first byte.
A commit that it would misread starts with one more byte, which makes it refuse the whole branch.
"""

import io
import threading
from collections.abc import Sequence

import zstandard

from stateline.stores.encryption.keys import SEALED, missing_key

# The dictionary holds the text that most commits share, so that short ones shrink too. Never edit it:
# stored data can be read only with exactly these bytes.
_DICTIONARY = zstandard.ZstdCompressionDict(
    b'{"memory":{"config":{},"metadata":{},"calls":{},"queue":{},"schema":{"version":1,"declared":true},'
    b'"type":"text"["append",["memory","["set",["queue","{"update":{"messages":"author":"about":{}'
    b',"api",null,[["set",["memory",",{"usage":['
    b'"tool:",[["remove",["calls",".0"],null],["set",["memory","]],,\n[[,{"role":"tool","content":"'
    b'","tool_call_id":"call_","name":"","id":".0"}]]\n,{},null]'
    b'","model","",[["set",["calls",".0"],{"tool":"","id":"call_","arguments":"{\\"","state":"running"}]],,\n[['
    b',{"role":"assistant","tool_calls":[["'
    b'","user","",[["set",["turn"],{"id":"","version":,"slot":}]],,\n[[,{"role":"user","content":"'
    b'",[["remove",["turn"],null]],,\n[[,{"role":"assistant","content":"","id":""}]]\n,{"ended":"done"},null]',
    dict_type=zstandard.DICT_TYPE_RAWCONTENT,
)
_MAGIC = zstandard.FRAME_HEADER[0]
_END = b"the end"
FORMAT_2 = b"\2"


class _Coders(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(1, _DICTIONARY, write_checksum=True).compress
        self.compress_short = zstandard.ZstdCompressor(-1, _DICTIONARY, write_checksum=True).compress
        self.decompressor = zstandard.ZstdDecompressor(_DICTIONARY)


_coders = _Coders()


def pack(text: bytes) -> bytes:
    # A negative level leaves out the Huffman table, which saves little on a short text and is slow to read.
    return _coders.compress_short(text) if len(text) < 512 else _coders.compress(text)


def unpack(body: bytes) -> bytes:
    """Return the JSON text, or raise `ValueError` if the body is damaged."""
    try:
        if body[0] == FORMAT_2[0]:
            return _coders.decompressor.decompress(body[1:])
        if body[0] == _MAGIC:
            return _coders.decompressor.decompress(body)
        if body[0] == SEALED[0]:  # Another process has switched encryption on since this one started.
            raise missing_key()
        return body
    except (zstandard.ZstdError, IndexError, MemoryError) as error:  # A damaged header may claim any size.
        raise ValueError(error) from error


def unpack_lines(bodies: Sequence[bytes]) -> list[bytes]:
    """Return the lines of all the texts joined together. One stream is faster than a call for each frame."""
    if any(body[:1] == FORMAT_2 for body in bodies[-1:]):
        bodies = [body.removeprefix(FORMAT_2) for body in bodies]
    # The fifth byte says whether a frame states its size, as all that `pack` makes do.
    if not all(len(body) > 4 and body[0] == _MAGIC and body[4] & 0xE0 for body in bodies):
        return io.BytesIO(b"".join(map(unpack, bodies))).readlines()
    # A stream does not notice that a frame never ends, so a last one shows that all before it were whole.
    frames = b"".join([*bodies, pack(_END)])
    try:
        stream = _coders.decompressor.stream_reader(frames, read_across_frames=True)
        lines = io.BufferedReader(stream, 2**16).readlines()
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
    if not (lines and lines[-1].endswith(_END)):
        raise ValueError("A frame is cut short.")
    lines[-1] = lines[-1].removesuffix(_END)
    return lines
