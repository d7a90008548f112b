"""What a search found, as plain data: ``api`` makes it, and ``report`` shows it."""
