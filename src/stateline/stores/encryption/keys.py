"""Keys, and what they do to one body or mark. The cipher and the derivation are `cryptography`'s.

A sealed body is one byte that says so, four that name its key, a random nonce, and AES-256-GCM's output.
"""

import base64
import os
import re
from collections.abc import Iterator, Sequence
from hashlib import blake2b

from stateline.state.errors import EncryptionKeyError, MissingExtraError

VARIABLE = "STATELINE_ENCRYPTION_KEYS"
SEALED = b"\xe5"
"""No plain body starts with this, nor with a byte that differs from it in one bit."""

_PREFIX = "slk1_"
_HEADER_BYTES, _NONCE_BYTES = 5, 12


def new_key() -> str:
    return _PREFIX + base64.urlsafe_b64encode(os.urandom(32)).decode().rstrip("=")


def missing_key() -> EncryptionKeyError:
    return EncryptionKeyError(f"The store is encrypted. Give its key in {VARIABLE}, or as `encryption_keys`.")


def nonces(count: int) -> Iterator[bytes]:
    """Draw them all at once, since each draw gives up the interpreter lock."""
    drawn = os.urandom(_NONCE_BYTES * count)
    return (drawn[start : start + _NONCE_BYTES] for start in range(0, len(drawn), _NONCE_BYTES))


def place(kind: str, branch: int, version: int) -> bytes:
    """The associated data, which binds a sealed text to where it belongs."""
    return f"{kind} {branch} {version}".encode()


def key_id(body: bytes) -> str | None:
    """The id of the key that sealed a body, or None if the body is not sealed."""
    return body[1:_HEADER_BYTES].hex() if body[:1] == SEALED else None


class Key:
    def __init__(self, secret: bytes) -> None:
        try:
            from cryptography.exceptions import InvalidTag
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
            from cryptography.hazmat.primitives.hashes import SHA256
            from cryptography.hazmat.primitives.kdf.hkdf import HKDF
        except ImportError as error:
            raise MissingExtraError("Encryption", "encryption") from error
        derived = HKDF(SHA256(), 68, salt=None, info=b"stateline 1").derive(secret)
        self._cipher, self._invalid = AESGCM(derived[:32]), InvalidTag
        self._mac = blake2b(key=derived[32:64], digest_size=8)
        self.id, self._header = derived[64:].hex(), SEALED + derived[64:]

    def seal(self, text: bytes, place: bytes, nonce: bytes) -> bytes:
        return self._header + nonce + self._cipher.encrypt(nonce, text, place)

    def open(self, body: bytes, place: bytes) -> bytes | None:
        """Return None if the body was altered, or was sealed for another place."""
        start = _HEADER_BYTES + _NONCE_BYTES
        try:
            return self._cipher.decrypt(body[_HEADER_BYTES:start], body[start:], place)
        except (self._invalid, ValueError):
            return None

    def mark(self, branch: int, mark: int) -> int:
        """Without a key, anyone could test a guess at a message's id or an idempotency key against a mark."""
        mac = self._mac.copy()
        mac.update(b"%d %d" % (branch, mark))
        return int.from_bytes(mac.digest(), signed=True)


class Keys(dict[str, Key]):
    """A process's keys, by id. The first one seals."""

    @classmethod
    def of(cls, given: object, source: str) -> "Keys":
        """`source` names the argument in errors, which never quote a key."""
        texts = given.replace(",", " ").split() if isinstance(given, str) else given
        if not isinstance(texts, Sequence) or isinstance(texts, bytes) or not texts:
            raise EncryptionKeyError(f"{source} must be a list of one or more keys, each as text.")
        keys = cls()
        for number, text in enumerate(texts, 1):
            found = isinstance(text, str) and re.fullmatch(rf"{_PREFIX}([A-Za-z0-9_-]{{43}})", text.strip())
            if not found:
                raise EncryptionKeyError(
                    f"Key {number} of {source} is not one that `stateline keygen` prints."
                )
            key = Key(base64.urlsafe_b64decode(found[1] + "="))
            keys[key.id] = key
        return keys

    @property
    def first(self) -> Key:
        return next(iter(self.values()))

    def lacking(self, id: str) -> EncryptionKeyError:
        return EncryptionKeyError(
            f"The store needs the key with the id {id}, and this process has only {', '.join(self)}."
            f" Add that key to {VARIABLE}, or to `encryption_keys`."
        )
