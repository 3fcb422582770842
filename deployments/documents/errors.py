"""Why a file was not read."""


class DocumentError(Exception):
    """The message continues a sentence about the file, as in "is encrypted. Send it without its password"."""


class ReaderBusyError(DocumentError):
    """The server is too busy to read the file, which may be sent again later."""
