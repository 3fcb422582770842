"""Why a file was not read."""


class DocumentError(Exception):
    """Its text continues a sentence about the file, such as "is encrypted. Send it without its password"."""


class ReaderBusyError(DocumentError):
    """The file is not to blame, and may be read later."""
