"""From words and their places to text in reading order, alike for a text layer and for OCR."""
