"""Changes that are not equations between terms. Each only yields candidates for the driver."""
