"""The batch job: rows in, answers out, and a journal from which it goes on."""
