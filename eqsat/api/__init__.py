"""The Python interface. Only this layer picks default rules and cost models."""
