"""Turns positioned words, from a text layer or from OCR, into text in reading order."""
