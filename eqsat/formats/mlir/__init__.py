"""What reading and writing any MLIR dialect has in common. jaxlib does the parsing."""
