"""Whether the result's cost depends on how an expression was grouped, and whether it is optimal."""
