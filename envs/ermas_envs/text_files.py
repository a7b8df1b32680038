"""Turn the bytes of a user's file into text."""

from bs4.dammit import UnicodeDammit


def decode(content: bytes) -> str:
    """Reads UTF-8, UTF-16 with its byte-order mark, and Windows-1252. Lines end with `\\n`."""
    if not content:  # Beautiful Soup would log a warning.
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")
