"""Reading programs from text, and writing them back."""
