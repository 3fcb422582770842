"""`x-quote`: strings that are copied from the request."""
