"""Ports for the servers that are told theirs, or that must come back on the same one."""

import secrets
import socket

_claims = []


def reserve_port():
    """A free TCP port on loopback that no other test gets while this process lives.

    It is below those that the system hands out, so no client takes it either.
    """
    while True:
        address = "127.0.0.1", 15000 + secrets.randbelow(15000)
        claim = socket.socket(type=socket.SOCK_DGRAM)  # Its UDP twin is a lock that all processes see.
        try:
            claim.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return address[1]
