"""Small functions, and small pieces of large ones, on which every rule runs freely."""
