"""How JSON text is stored: as a Zstandard frame, whose checksum reveals damage.

The first release stored short commits as plain JSON, which is told from a frame by its first byte.
"""

import threading

import zstandard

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


class _Coders(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(1, _DICTIONARY, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor(_DICTIONARY).decompress


_coders = _Coders()


def pack(text: bytes) -> bytes:
    return _coders.compress(text)


def unpack(body: bytes) -> bytes:
    """Return the JSON text, or raise `ValueError` if the body is damaged."""
    try:
        return _coders.decompress(body) if body[0] == _MAGIC else body
    except (zstandard.ZstdError, IndexError, MemoryError) as error:  # A damaged header may claim any size.
        raise ValueError(error) from error
