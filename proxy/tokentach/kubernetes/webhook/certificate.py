"""The webhook's TLS certificate, when it comes from files that cert-manager or the user keeps up to date."""

from pathlib import Path
from typing import Any

from tokentach.config.trust import server_context
from tokentach.diagnostics import log
from tokentach.errors import UserError


class FileCertificate:
    refresh_every_s: float = 1
    is_usable = True  # whether the API server can be expected to accept it

    def __init__(self, cert_file: Path, key_file: Path) -> None:
        self._files = cert_file, key_file
        self._contents = self._read()
        self.context = self._current = server_context(*self._files)
        # A listener keeps the context that it started with, so each handshake is handed to the newest one.
        self.context.sni_callback = self._use_current

    async def refresh(self) -> None:
        """Raises UserError if it fails. The certificate in use then stays."""
        if (contents := self._read()) != self._contents:
            self._current = server_context(*self._files)
            self._contents = contents
            log.info("The certificate was reloaded.")

    def _use_current(self, connection: Any, _name: str | None, _context: Any) -> None:
        connection.context = self._current

    def _read(self) -> list[bytes]:
        try:
            return [file.read_bytes() for file in self._files]
        except OSError as error:
            raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from None
