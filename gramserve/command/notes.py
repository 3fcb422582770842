"""How the commands print one of the check route's notes."""

from gramserve.servers import Json


def note_line(note: Json) -> str:
    return f"{note['pointer']} ({note['how']}): {note['detail']}"
