"""The server's certificate, which can change while it runs."""

import ssl

from warmstart_core.util.files import memory_file


class Certificate:
    def __init__(self) -> None:
        self._pem = b""
        self._current = self.listening = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Loading into a context that is in use would race with its handshakes.
        self.listening.sni_callback = self._switch

    def load(self, pem: bytes) -> None:
        """The chain and its key. Raises OSError, and then keeps what it had."""
        if pem == self._pem:
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # OpenSSL wants a file, and the key should never reach a disk.
        with open(memory_file(), "wb", buffering=0) as file:
            file.write(pem)
            try:
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=b"")
            except ssl.SSLError:
                raise OSError("they are not a PEM certificate and its unencrypted key") from None
        self._pem, self._current = pem, context

    def _switch(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._current
